"""A target's `build`: makes one side's environment on top of the active one.

The side's own code and requirements go into it, but for those that the active one already has.
"""

import importlib.util
import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

FOLDER = Path(".latency-venv")


def requirements() -> list[str]:
    """As pip's arguments."""
    manifest = Path("pyproject.toml")
    settings = tomllib.loads(manifest.read_text("utf-8")) if manifest.exists() else {}
    listed = ["--requirement", "requirements.txt"] if Path("requirements.txt").exists() else []
    if "build-system" in settings or Path("setup.py").exists():
        return [*listed, "--editable", "."]
    return [*listed, *settings.get("project", {}).get("dependencies", [])]


def main() -> int:
    # Afresh, so that nothing stays of a requirement that is gone.
    venv.create(FOLDER, clear=True, symlinks=True, with_pip=importlib.util.find_spec("pip") is None)
    (FOLDER / ".gitignore").write_text("*\n")
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(FOLDER)}))
    inherited = [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), *site.getsitepackages()]
    # Such files are read in the order of their names, so the side's own editable install comes first.
    (packages / "~active.pth").write_text("".join(f"import site; site.addsitedir({path!r})\n" for path in inherited))
    install = [str(FOLDER / "bin/python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    return subprocess.run([*install, *wanted], check=False).returncode if (wanted := requirements()) else 0


if __name__ == "__main__":
    sys.exit(main())
