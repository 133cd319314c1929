"""A target's `build`: makes one side's environment, with its own code and its own versions of its dependencies.

Its arguments go to `uv sync` where the project has a `uv.lock`, and else to `pip install`.
"""

import importlib.util
import os
import re
import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FOLDER = Path(".latency-venv")


def read(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text("utf-8")) if path.exists() else {}


def uv_lock() -> Path | None:
    """A workspace has it above its members."""
    for folder in [Path.cwd(), *Path.cwd().parents]:
        if (folder / "uv.lock").exists():
            return folder / "uv.lock"
        if (folder / ".git").exists():
            break
    return None


def with_uv(lock: Path, arguments: list[str]) -> None:
    # uv would use its last build of a local package, whatever has happened to the sources since.
    local = [entry["name"] for entry in read(lock)["package"] if entry["source"].keys() & {"editable", "directory"}]
    command = ["uv", "sync", "--frozen", *(f"--reinstall-package={name}" for name in local), *arguments]
    subprocess.run(command, env=os.environ | {"UV_PROJECT_ENVIRONMENT": str(FOLDER.absolute())}, check=True)


def lines_of(path: Path) -> Iterator[str]:
    """Of a requirements file, and of those that it includes."""
    for line in path.read_text("utf-8-sig", "replace").replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        included = re.fullmatch(r"(?:-r|--requirement)[\s=]*(?!.*://)(.+)", line)
        yield from lines_of(path.parent / included[1]) if included else [line]


def locked() -> Iterator[str]:
    """What Poetry or PDM has chosen, as constraints. Of several versions of a package, only markers tell which."""
    packages = [entry for name in ["poetry.lock", "pdm.lock"] for entry in read(Path(name)).get("package", [])]
    for entry in packages:
        source, markers = entry.get("source", {}), entry.get("markers", entry.get("marker"))
        condition = f" ; {markers}" if isinstance(markers, str) and "extra" not in markers else ""
        if source.get("type") == "git":
            yield f"{entry['name']} @ git+{source['url']}@{source['resolved_reference']}{condition}"
        elif condition or len({other["version"] for other in packages if other["name"] == entry["name"]}) == 1:
            yield f"{entry['name']}=={entry['version']}{condition}"


def make_on_top_of_the_active_one() -> None:
    # Afresh, so that nothing stays of a requirement that is gone.
    venv.create(FOLDER, clear=True, symlinks=True, with_pip=importlib.util.find_spec("pip") is None)
    (FOLDER / ".gitignore").write_text("*\n")
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(FOLDER)}))
    inherited = [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), *site.getsitepackages()]
    # Such files are read in the order of their names, so the side's own editable install comes first.
    (packages / "~active.pth").write_text("".join(f"import site; site.addsitedir({path!r})\n" for path in inherited))


def with_pip(arguments: list[str]) -> None:
    """What the active environment already has in the right version is not installed again."""
    make_on_top_of_the_active_one()
    settings, constraints = read(Path("pyproject.toml")), list(locked())
    poetry, stated = settings.get("tool", {}).get("poetry", {}), settings.get("project", {}).get("dependencies", [])
    if Path("requirements.txt").exists():
        arguments = ["--requirement", "requirements.txt", *arguments]
    if ("build-system" in settings or Path("setup.py").exists()) and poetry.get("package-mode", True):
        own = ["--editable", "."]
    else:
        own = [*stated, *(name for name in poetry.get("dependencies", {}) if name != "python")]
    if not arguments and not own:
        return

    pins = FOLDER / "constraints.txt"
    pins.write_text("\n".join(line for line in constraints if "://" not in line))
    install = [str(FOLDER / "bin/python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*install, "--constraint", str(pins), *arguments, *own], check=True)

    # pip takes any copy of the same version for one that a URL names, although that may be of another commit.
    files = [file for option, file in zip(arguments, arguments[1:], strict=False) if option in ("-r", "--requirement")]
    lines = [*stated, *constraints, *(line for file in files for line in lines_of(Path(file)))]
    if by_url := [line for line in lines if "://" in line and not line.startswith("-")]:
        pins.write_text("\n".join(by_url))
        subprocess.run([*install, "--no-deps", "--ignore-installed", "--requirement", str(pins)], check=True)


if __name__ == "__main__":
    try:
        if lock := uv_lock():
            with_uv(lock, sys.argv[1:])
        else:
            with_pip(sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except (OSError, tomllib.TOMLDecodeError) as error:
        sys.exit(f"error: {error}")
