"""The programs of benches/live, which run the real model with a slowdown that a variable sets."""

import shutil
import subprocess
from pathlib import Path

from . import ROOT, environment

WORK = Path.home() / ".cache/latency-gate-live"
PROGRAMS = ["cargo-latency-gate", "for-gate", "for-commands", "for-criterion"]


def prepare(work: Path) -> None:
    """Builds everything first, and keeps copies, so that a resumed run measures the same programs."""
    (work / "bin").mkdir(parents=True, exist_ok=True)
    if all((work / "bin" / name).exists() for name in PROGRAMS):
        return
    subprocess.run([ROOT / "examples/engine/fetch-model", work / "model"], check=True)
    build = "cargo build --release --locked --package cargo-latency-gate --package live-benchmark"
    subprocess.run(build.split(), cwd=ROOT, check=True)
    for name in PROGRAMS:
        shutil.copy(ROOT / "target/release" / name, work / "bin")


def variables_for(project: Path) -> dict[str, str]:
    """Of a project in the folder that was prepared."""
    return environment(MODEL=str(project.parent / "model"), LATENCY_GATE_CACHE=f"{project}-cache")
