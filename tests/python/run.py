"""The package `latency_gate` under the real gate, which carries it. Usage: run.py BINARY [unittest's options]"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

GATE = Path(sys.argv[1]).resolve()
CONFIG = """\
version: 1
testbed: lab
measure: { probe: false, rounds: 2, max_warm_up: 1, MEASURE }
targets: { engine: { command: [python3, worker.py] } }
scenarios:
  chat: { target: engine, prompts: { tokens: [8] }, output_tokens: 4, checks: { tpot.p50: { tolerance: 25% } }, KEYS }
"""
HEAD = "import asyncio, threading, time\nfrom concurrent.futures import *\nfrom latency_gate import *\n"
SYNC = """
def count_up(request, on_token):
    for token in range(request.tokens[0], request.tokens[0] + request.output_tokens):
        with phase("step"):
            time.sleep(0.002)
            print("a print without an end", end="")
            on_token(token)
"""
ASYNC = """
async def generate(request, on_token):
    await asyncio.sleep(0)
    count_up(request, on_token)
"""


class Project(unittest.TestCase):
    def setUp(self):
        scratch = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.root = scratch / "project"
        self.root.mkdir()
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("GITHUB_", "PYTHON"))}
        self.env |= {"LATENCY_GATE_CACHE": f"{scratch}/cache", "LATENCY_GATE_LOCK_DIR": str(scratch)}
        self.shell("git init --quiet")

    def shell(self, script):
        done = subprocess.run(script, shell=True, cwd=self.root, env=self.env, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)

    def commit(self):
        self.shell("git add . && git -c user.name=test -c user.email=test@example.com commit --quiet --message=change")

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def gate(self, words, status):
        done = subprocess.run([GATE, *words.split()], cwd=self.root, env=self.env, capture_output=True, text=True)
        self.assertIn(done.returncode, status if isinstance(status, tuple) else [status], done.stdout + done.stderr)
        return done.stdout + done.stderr

    def worker(self, code, keys="", measure=""):
        self.write("thresholds.yaml", CONFIG.replace("KEYS", keys).replace("MEASURE", measure))
        self.write("worker.py", HEAD + SYNC + code)

    def records(self, name):
        lines = map(json.loads, (self.root / name).read_text().splitlines())
        return [record for record in lines if "ttft_ms" in record]


class Serve(Project):
    def test_every_kind_of_loop_takes_turns_by_token(self):
        for code in [
            "serve(count_up)",
            "serve(lambda *both: threading.Thread(target=count_up, args=both).start())",
            ASYNC + "serve(generate)",
            ASYNC + "asyncio.run(serve_async(generate))",
        ]:
            with self.subTest(code):
                self.worker(code, measure="turns: token, max_rounds: 10, time_limit: 1s")
                self.commit()
                self.gate("check --base HEAD --records ..", 0)
                for record in self.records("../candidate.jsonl"):
                    self.assertEqual((len(record["gaps_ms"]), record["input_tokens"]), (3, 8))
                    self.assertGreaterEqual(min(record["gaps_ms"]), 2)
                    self.assertLessEqual(record["phases"]["step"]["gaps_ms"], sum(record["gaps_ms"]) + 50)

    def test_other_work_than_was_asked_is_an_error(self):
        for code, keys, words in [
            ("serve(lambda request, on_token: on_token(1))", "", "produced 1 tokens where"),
            ("serve(lambda request, on_token: [on_token(1) for _ in range(999)])", "", "produced 999 tokens"),
            ("serve(lambda r, on_token: [on_token(1) for _ in range(r.output_tokens)])", "", "ignores the prompt"),
            ("serve(count_up)", "sampling: { temperature: 0.7 }", "cannot sample"),
            ("serve(count_up)", "batch_size: 2", "has no batches"),
            ("serve(lambda request, on_token: (yield 1))", "", "pass each to `on_token`"),
            ("serve(lambda request, on_token: 1 / 0)", "", "ZeroDivisionError at worker.py"),
            ("serve(lambda request, on_token: ThreadPoolExecutor().submit(input))", "", "EOFError"),
        ]:
            with self.subTest(code):
                self.worker(code, keys)
                self.assertIn(words, self.gate("profile", 3))

    def test_a_text_engine_is_given_its_sampling_and_its_own_earlier_answer(self):
        code = """
seen = set()
def generate(request, on_token):
    assert (request.sampling.temperature, request.sampling.top_k, request.sampling.top_p) == (0.7, 5, None)
    if request.conversation in seen and " café" in request.text:
        open("continued", "w")
    seen.add(request.conversation)
    request.set_input_tokens(len(request.text.split()))
    for _ in range(request.output_tokens):
        on_token(" café")
serve(generate, keeps_cache=True)
"""
        self.worker(code, "sampling: { temperature: 0.7, top_k: 5 }, conversation: { turns: 2 }")
        self.gate("profile", 0)
        self.assertTrue((self.root / "continued").exists())

    def test_requests_under_load_are_in_a_concurrent_engine_at_once(self):
        code = """
inside = 0
async def generate(request, on_token):
    global inside
    inside += 1
    await asyncio.sleep(0.2)
    if inside > 1:
        open("overlapped", "w")
    inside -= 1
    count_up(request, on_token)
serve(generate, concurrent=True)
"""
        self.worker(code, "load: { concurrency: 2 }, requests: 4")
        self.gate("profile", 0)
        self.assertTrue((self.root / "overlapped").exists())


class Init(Project):
    """Each side must run its own package, and its own version of a dependency."""

    ENGINE = "import time, pace\ndef step():\n    time.sleep(pace.SECONDS)\n    pass\n"
    BAN = "def ban_words():\n    return [n for n in range(200_000) if str(n).endswith('99999')]\n"

    def setUp(self):
        super().setUp()
        for version, seconds in [(1, 0.002), (2, 0.02)]:
            with zipfile.ZipFile(self.root.with_name(f"pace-{version}-py3-none-any.whl"), "w") as wheel:
                wheel.writestr("pace.py", f"SECONDS = {seconds}")
                folder = f"pace-{version}.dist-info"
                wheel.writestr(f"{folder}/METADATA", f"Metadata-Version: 2.1\nName: pace\nVersion: {version}\n")
                wheel.writestr(f"{folder}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
                wheel.writestr(f"{folder}/RECORD", "")
        wheels = str(self.root.parent)
        self.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels, "UV_FIND_LINKS": wheels, "UV_OFFLINE": "1"}
        self.write("src/ferry/__init__.py", self.ENGINE)
        self.write(".gitignore", ".venv\n__pycache__\n")
        self.require(1)

    def require(self, version):
        self.write("pyproject.toml", f'[project]\nname = "ferry"\nversion = "1"\ndependencies = ["pace=={version}"]\n')

    def finds_both_slowdowns(self, lock):
        self.assertIn("benchmarks/latency.py", self.gate("init --check tpot.p50=25%", 0))
        self.assertIn("no engine yet", self.gate("profile", 3))
        loop = SYNC.replace("time.sleep(0.002)", "ferry.step()")
        self.write("benchmarks/latency.py", f"{HEAD}import ferry\n{loop}serve(count_up)")
        self.commit()
        self.write("src/ferry/__init__.py", self.ENGINE.replace("pass", "ban_words()") + self.BAN)
        report = self.gate("check --base HEAD", 1)
        self.assertTrue("`ferry.ban_words`" in report or "perf_event" in report, report)
        self.write("src/ferry/__init__.py", self.ENGINE)
        self.require(2)
        self.shell(lock)
        self.gate("check --base HEAD", 1)

    def test_under_uv(self):
        self.shell("uv lock --no-index")
        self.finds_both_slowdowns("uv lock --no-index")

    def test_in_the_active_environment(self):
        self.finds_both_slowdowns("true")

    def seconds_after_a_build(self, folder=".", python="python3"):
        build = f"PYTHONPATH={Path(__file__).resolve().parents[2]}/python {python} -B -m latency_gate.venv"
        self.shell(
            f"cd {folder} && {build} && .latency-venv/bin/python -c 'import pace; print(pace.SECONDS)' >../seconds"
        )
        return float((self.root / folder / "../seconds").read_text())

    def test_poetrys_lock_file_chooses_the_version(self):
        poetry = '[tool.poetry]\npackage-mode = false\ndependencies = { python = "*", pace = "*" }\n[build-system]\n'
        self.write("pyproject.toml", poetry)
        self.write("poetry.lock", '[[package]]\nname = "pace"\nversion = "1"\n')
        self.assertEqual(self.seconds_after_a_build(), 0.002)

    def test_a_url_is_installed_although_the_active_environment_has_that_version(self):
        self.shell("python3 -m venv ../active && ../active/bin/pip install pace==1 && mkdir ../other")
        self.shell("echo 'SECONDS = 9' >../active/lib/python$(ls ../active/lib | cut -c7-)/site-packages/pace.py")
        self.write("requirements.txt", "-r more.txt  # nested")
        self.write("more.txt", f"pace @ file://{self.root.parent}/pace-1-py3-none-any.whl")
        self.assertEqual(self.seconds_after_a_build(python="../active/bin/python"), 0.002)

    def test_uv_builds_a_local_package_again_for_a_member_of_a_workspace(self):
        member = '[project]\nname = "app"\nversion = "1"\ndependencies = ["pace"]\n'
        self.write("app/pyproject.toml", member + '[tool.uv.sources]\npace = { path = "../pace" }\n')
        backend = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
        self.write("pace/pyproject.toml", '[project]\nname = "pace"\nversion = "1"\n' + backend)
        self.write("pyproject.toml", '[tool.uv.workspace]\nmembers = ["app"]\n')
        self.shell("uv lock --no-index")
        for seconds in [1, 2]:
            self.write("pace/src/pace/__init__.py", f"SECONDS = {seconds}")
            self.assertEqual(self.seconds_after_a_build("app"), seconds)

    def test_in_a_virtualenv_of_the_projects_that_has_the_working_tree_installed(self):
        self.shell("python3 -m venv .venv && .venv/bin/pip install pace==1")
        next(self.root.glob(".venv/lib/*/site-packages")).joinpath("ferry.pth").write_text(f"{self.root}/src")
        self.env["PATH"] = f"{self.root}/.venv/bin:{self.env['PATH']}"
        self.finds_both_slowdowns("true")


if __name__ == "__main__":
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
