"""Times what a new side costs: its build in a workspace where one crate changed, and its copy of a large lent folder.

docs/benchmarks.md has the method. Build nothing else while it runs.
"""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from common import ROOT, absolute, commit, parser_for

CRATES = 16
FUNCTIONS = 400
CONFIG = """version: 1
measure: { probe: false, explain: off, long_life: 0 }
targets: { engine: TARGET }
scenarios:
  chat: { target: engine, prompts: { tokens: [8] }, output_tokens: 4, checks: { tpot.p50: { tolerance: 50% } } }
"""
MAIN = """use std::os::unix::process::CommandExt;
fn main() {
    let sum: usize = [SUMS].iter().sum();
    let error = std::process::Command::new("sh").arg("worker.sh").env("SUM", sum.to_string()).exec();
    panic!("{error}");
}
"""


def run(folder: Path, *words: str) -> float:
    start = time.monotonic()
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    return time.monotonic() - start


def project(folder: Path, target: str) -> None:
    folder.mkdir()
    (folder / "worker.sh").write_text((ROOT / "tests/fixtures/worker.sh").read_text())
    (folder / "settings.sh").write_text("")
    (folder / "thresholds.yaml").write_text(CONFIG.replace("TARGET", target))
    (folder / ".gitignore").write_text("target\nlent\n")


def library(crate: int, version: int) -> str:
    body = 'let mut all: Vec<String> = (0..n).map(|i| format!("{i} N")).collect(); all.sort(); all.concat().len()'
    functions = [f"pub fn f{k}(n: usize) -> usize {{ {body.replace('N', f'{crate} {k}')} }}" for k in range(FUNCTIONS)]
    return "\n".join([*functions, f"pub fn all() -> usize {{ f0(3) + {version} }}"])


def workspace(folder: Path) -> None:
    project(folder, "{ cargo: { package: engine } }")
    names = [f"part{crate}" for crate in range(CRATES - 1)]
    package = '[package]\nname = "NAME"\nversion = "0.0.0"\nedition = "2021"\n[dependencies]\nregex = "1"\n'
    for crate, name in enumerate(names):
        (folder / name / "src").mkdir(parents=True)
        (folder / name / "Cargo.toml").write_text(package.replace("NAME", name))
        (folder / name / "src/lib.rs").write_text(library(crate, 0))
    paths = "".join(f'{name} = {{ path = "{name}" }}\n' for name in names)
    (folder / "Cargo.toml").write_text(f"{package.replace('NAME', 'engine')}{paths}[workspace]\n")
    (folder / "src").mkdir()
    (folder / "src/main.rs").write_text(MAIN.replace("SUMS", ", ".join(f"{name}::all()" for name in names)))
    run(folder, "cargo", "generate-lockfile")
    commit(folder)


def time_of_baseline(gate: Path, folder: Path) -> float:
    """From when the gate begins to check the commit out until it begins to measure."""
    seen = {}
    words = [str(gate), "check", "--base", "HEAD"]
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or []:
            seen[line.strip().split(" ")[0]] = time.monotonic()
    assert process.returncode == 0
    return seen["Warming"] - seen["Checking"]


def builds(gate: Path, folder: Path, runs: int) -> None:
    workspace(folder)
    whole, leaf = run(folder, "cargo", "build", "--release"), folder / "part0/src/lib.rs"
    incremental, baseline = [], []
    for number in range(runs):
        leaf.write_text(library(0, 2 * number + 1))
        commit(folder)
        leaf.write_text(library(0, 2 * number + 2))
        incremental.append(run(folder, "cargo", "build", "--release"))
        baseline.append(time_of_baseline(gate, folder))
    ratios = [ours / cargos for ours, cargos in zip(baseline, incremental, strict=True)]
    print(f"A build from nothing: {whole:.1f} s. Of the change: {statistics.median(incremental):.2f} s.")
    print(f"The baseline: {statistics.median(baseline):.2f} s, or {statistics.median(ratios):.2f} times that.")
    print(f"Its ratios: {min(ratios):.2f} to {max(ratios):.2f}.")


def lending(gate: Path, folder: Path, lent: Path) -> None:
    project(folder, "{ command: [sh, worker.sh], lend: [lent] }")
    run(folder, "cp", "--archive", str(lent), "lent")
    commit(folder)
    files = [file for file in (folder / "lent").rglob("*") if file.is_file() and not file.is_symlink()]
    first, second = (run(folder, str(gate), "check", "--base", "HEAD") for _ in range(2))
    size = sum(file.stat().st_size for file in files) / 1e9
    print(f"Lending {size:.1f} GB in {len(files)} files: {first:.1f} s for the first check, {second:.1f} s after it.")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--lend", type=absolute, help="a large virtual environment, to time lending a copy of it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LATENCY_GATE_CACHE"] = f"{scratch}/cache"
        if options.runs:
            builds(options.gate, Path(scratch) / "workspace", options.runs)
        if options.lend:
            lending(options.gate, Path(scratch) / "lender", options.lend)


if __name__ == "__main__":
    main()
