"""Runs the real action.yml under act, against a mock GitHub. Usage: run.py RELEASE_BINARY [unittest's options]"""

import fcntl
import hashlib
import io
import json
import os
import platform
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tarfile
import tempfile
import time
import unittest
from pathlib import Path

from mock_github import READ_ONLY_TOKEN, TOKEN, Description, GitHub

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("LATENCY_GATE_CI_CACHE", Path.home() / ".cache/latency-gate-ci"))
OPENAPI = CACHE / "octokit-openapi-24.0.0.tgz"
GATE = Path(sys.argv[1]).resolve()

CONFIG = """\
version: 1
testbed: lab
measure: { probe: false, rounds: 6 }
targets:
  engine: { command: [sh, worker.sh], build: [sh, build.sh] }
scenarios:
  chat: { target: engine, prompts: { tokens: [8] }, output_tokens: 4, checks: { tpot.p50: { tolerance: 5% } } }
  search: { target: engine, prompts: { tokens: [4] }, output_tokens: 4, checks: { ttft.p50: { tolerance: 50% } } }
routes:
  answer: { graph: { sequence: [{ call: search }, { call: chat }] }, checks: { total.p95: { tolerance: 10% } } }
"""

# What a hostile pull request's build might try.
BUILD = 'echo "::error::from the build"; echo "tokens: $(env | grep -c mock-token)"\n'

OUTPUTS = {
    "if": "always()",
    "env": {
        name.upper(): "${{ steps.gate.outputs." + name + " }}" for name in ["verdict", "markdown", "html", "junit"]
    },
    "run": 'echo "verdict is $VERDICT"; cat "$MARKDOWN" "$JUNIT"; grep "<title>Latency" "$HTML"',
}


def run(*words, cwd=None, **options):
    return subprocess.run(words, cwd=cwd, check=True, capture_output=True, text=True, **options).stdout.strip()


class Scratch(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        with tarfile.open(OPENAPI) as package:
            cls.description = Description(package.extractfile("package/generated/api.github.com.json").read())

    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.github = GitHub(self.description)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("GITHUB_", "RUNNER_"))}
        self.env |= {"LATENCY_GATE_CACHE": f"{self.scratch}/cache", "LATENCY_GATE_LOCK_DIR": str(self.scratch)}

    def tearDown(self):
        self.assertEqual(self.github.problems, [])


class Action(Scratch):
    def setUp(self):
        super().setUp()
        self.project = self.scratch / "project"
        shutil.copytree(ROOT / "action", self.project / "gate/action")
        shutil.copy(ROOT / "action.yml", self.project / "gate")
        shutil.copy(ROOT / "tests/fixtures/worker.sh", self.project)
        (self.project / "thresholds.yaml").write_text(CONFIG)
        (self.project / "build.sh").write_text(BUILD)
        self.git("init", "--initial-branch=main")
        self.commit("")
        run(GATE, "bless", cwd=self.project, env=self.env)
        self.base = self.commit("")

    def git(self, *words):
        return run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words, cwd=self.project)

    def commit(self, settings):
        (self.project / "settings.sh").write_text(settings)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=change")
        return self.git("rev-parse", "HEAD")

    def push(self, settings, repository="acme/demo"):
        self.github.head = {"sha": self.commit(settings), "repository": repository}

    def step(self, **inputs):
        return {"uses": "./gate", "with": {"binary": str(GATE), **inputs}}

    def act(self, *steps, name="pull_request", token=TOKEN):
        """Whether the job passed, and act's log entries."""
        head, repository = self.github.head["sha"], {"full_name": self.github.head["repository"]}
        started_by = {"event": "pull_request", "head_sha": head, "head_branch": "fix", "head_repository": repository}
        event = {
            "pull_request": {"number": 7, "pull_request": {"base": {"sha": self.base}, "head": {"sha": head}}},
            "workflow_run": {"workflow_run": started_by},
            "push": {"before": self.base, "after": head},
        }[name]
        *earlier, last = steps or [self.step()]
        steps = [{"uses": "actions/checkout@v6"}, *earlier, {"id": "gate", **last}, OUTPUTS]
        workflow = {"on": name, "jobs": {"latency": {"runs-on": "self-hosted", "steps": steps}}}
        (self.scratch / "event.json").write_text(json.dumps({**event, "repository": {"full_name": "acme/demo"}}))
        (self.scratch / "gate.yml").write_text(json.dumps(workflow))
        options = (
            f"--json --no-cache-server --container-daemon-socket - -P self-hosted=-self-hosted -s GITHUB_TOKEN={token}"
        )
        files = f"-e {self.scratch}/event.json -W {self.scratch}/gate.yml --action-cache-path {self.scratch}/act"
        variables = f"--env GITHUB_API_URL={self.github.url}/api/v3 --env GITHUB_REPOSITORY=acme/demo"
        done = subprocess.run(
            ["act", name, *f"{options} {files} {variables}".split()],
            cwd=self.project,
            env=self.env | {"ACT_DISABLE_VERSION_CHECK": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.entries = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        self.log = "\n".join(entry.get("msg", "").rstrip() for entry in self.entries)
        return done.returncode == 0

    def commands(self, name):
        return [entry for entry in self.entries if entry.get("command") == name]

    def test_a_pass_is_green_and_silent(self):
        self.push("# a comment")
        self.assertTrue(self.act(), self.log)
        self.assertIn("verdict is pass", self.log)
        self.assertEqual((self.github.writes, self.commands("error")), ([], []))

    def test_a_regression_fails_the_job_and_the_next_push_edits_its_comment(self):
        self.push("GAP=12")
        self.assertFalse(self.act(self.step(**{"page-url": "https://example.com/runs/1#artifacts"})), self.log)
        self.assertIn("<title>Latency gate: regression", self.log)
        self.assertIn("](<https://example.com/runs/1#artifacts>)", self.github.comments[0]["body"])
        self.assertIn("verdict is regression", self.log)
        self.assertIn("<failure message=", self.log)
        self.assertIn("**Regression:**", self.commands("summary")[0]["content"])
        places = [(error["kvPairs"]["file"], error["kvPairs"]["line"]) for error in self.commands("error")]
        self.assertEqual(places, [("thresholds.yaml", "7")])
        self.assertIn("**Regression:**", self.github.comments[0]["body"])

        self.push("")
        self.assertTrue(self.act(), self.log)
        self.assertEqual(self.github.writes, ["POST", "PATCH"])
        self.assertIn("**Pass:**", self.github.comments[0]["body"])

    def test_a_gain_on_main_cannot_be_given_back_unless_that_is_accepted(self):
        self.base = self.commit("GAP=7")
        self.push("GAP=9.8")
        self.assertFalse(self.act(), self.log)
        self.assertIn("is 40.0% slower", self.github.comments[0]["body"])

        run(GATE, "accept", "--reason=exact sampling", "--up-to=45%", cwd=self.project, env=self.env)
        self.push("GAP=9.8")
        self.assertTrue(self.act(), self.log)
        self.assertIn("**Accepted:**", self.github.comments[0]["body"])
        self.assertIn("exact sampling", self.github.comments[0]["body"])

    def test_an_undecided_slowdown_is_green_and_gets_its_comment(self):
        starts = self.scratch / "starts"
        self.push(f"echo >>{starts}; [ $(($(wc -l <{starts}) / 2 % 2)) = 0 ] && GAP=9.9 || GAP=11.25")
        self.assertTrue(self.act(), self.log)
        self.assertIn("verdict is inconclusive", self.log)
        self.assertIn("**Inconclusive:** `chat` tpot.p50 is 5.", self.github.comments[0]["body"])
        self.assertIn("% slower", self.commands("warning")[0]["arg"])

    def test_a_cancelled_step_passes_the_signal_on(self):
        started, cleaned = self.scratch / "started", self.scratch / "cleaned"
        (self.project / "build.sh").write_text(f"trap 'touch {cleaned}; exit' TERM; touch {started}; sleep 600 & wait")
        inputs = dict.fromkeys(re.findall(r"GATE_[A-Z_]+", (ROOT / "action.yml").read_text()), "")
        inputs |= {"GATE_BINARY": str(GATE), "GATE_COMMAND": "check", "RUNNER_TEMP": str(self.scratch)}
        script = ["env", "--default-signal=INT", "bash", ROOT / "action/run.sh"]
        step = subprocess.Popen(script, cwd=self.project, env=self.env | inputs, stdout=subprocess.DEVNULL)
        while not started.exists() and step.poll() is None:
            time.sleep(0.05)
        step.send_signal(signal.SIGINT)
        self.assertEqual((step.wait(timeout=60), cleaned.exists()), (3, True))

    def test_a_forks_403_keeps_the_verdict_and_a_second_workflow_posts_it(self):
        self.push("", repository="fork/demo")
        self.assertTrue(self.act(self.step(comment="always"), token=READ_ONLY_TOKEN), self.log)
        self.assertIn("403", self.log)
        self.assertEqual((len(self.commands("warning")), self.github.comments), (1, []))

        self.push("GAP=12", repository="fork/demo")
        self.assertFalse(self.act(token=READ_ONLY_TOKEN), self.log)
        artifact = self.scratch / "artifact"
        subprocess.run([GATE, "check", f"--out={artifact}/r.json"], cwd=self.project, env=self.env, capture_output=True)
        self.assertTrue(self.act(self.step(command="comment", reports=str(artifact)), name="workflow_run"), self.log)
        self.assertIn("**Regression:**", self.github.comments[0]["body"])

    def test_a_build_sees_no_token_and_an_input_is_never_a_script(self):
        self.push("")
        self.assertFalse(self.act(self.step(base='"; echo in""jected; "$(echo in""jected)')), self.log)
        self.assertIn("verdict is error", self.log)
        self.assertNotIn("injected", self.log)
        self.assertTrue(self.act(), self.log)
        self.assertIn("tokens: 0", self.log)

    def test_a_push_keeps_its_result_and_a_pull_request_cannot(self):
        remote, artifact = self.scratch / "remote.git", self.scratch / "artifact"
        run("git", "init", "--bare", remote)
        self.git("remote", "add", "origin", str(remote))
        self.push("GAP=12")
        subprocess.run([GATE, "check", f"--out={artifact}/r.json"], cwd=self.project, env=self.env, capture_output=True)
        steps = [self.step(command="record", reports=str(artifact)), {"run": "exit 0"}]
        self.act(*steps)
        self.assertIn("a pull request may not write", self.log)
        self.assertEqual(self.git("ls-remote", "origin"), "")
        self.act(*steps, name="push")
        self.assertIn("Recorded", self.log)
        self.assertIn("+20.0%", run(GATE, "history", self.base, cwd=self.project, env=self.env))

    def test_shards_give_one_verdict_and_one_comment(self):
        self.push("SHORT_TTFT=140")
        shards = [{"id": f"shard{index}", **self.step(shard=f"{index}/2")} for index in (1, 2)]
        copies = ["cp ${{ steps.shardN.outputs.report }} s/N.json".replace("N", index) for index in "12"]
        gather = {"run": "; ".join(["mkdir s", *copies])}
        self.assertFalse(self.act(*shards, gather, self.step(command="merge", reports="s")), self.log)
        self.assertEqual(self.github.writes, ["POST"])
        self.assertIn("The scenario `search` drives this route", self.github.comments[0]["body"])


class Install(Scratch):
    def setUp(self):
        super().setUp()
        self.version = run(GATE, "--version").split()[1]

    def install(self, target="candle: { model: a/b }", **variables):
        output = self.scratch / "output"
        (self.scratch / "thresholds.yaml").write_text(f"# candle: {{}}\ntargets:\n  one: {{ {target} }}\n")
        inputs = {"GATE_REPOSITORY": "acme/gate", "GATE_CUDA": "false", "GATE_CACHE_DIR": "tools"}
        env = self.env | inputs | {"GITHUB_SERVER_URL": self.github.url, "GITHUB_OUTPUT": str(output)}
        env |= variables
        done = subprocess.run(
            ["bash", ROOT / "action/install.sh"], cwd=self.scratch, env=env, capture_output=True, text=True
        )
        self.log = done.stdout + done.stderr
        return Path(output.read_text().split("=")[-1].strip()) if done.returncode == 0 else None

    def release(self, checksum=None, ending="", sources=None):
        program, archive = f"#!/bin/sh\necho cargo-latency-gate {self.version}\n".encode(), io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            entry = tarfile.TarInfo("cargo-latency-gate")
            entry.size, entry.mode = len(program), 0o755
            tar.addfile(entry, io.BytesIO(program))
        name = f"cargo-latency-gate-{platform.machine()}-unknown-linux-gnu{ending}.tar.gz"
        sums = f"{checksum or hashlib.sha256(archive.getvalue()).hexdigest()}  {name}\n".encode()
        folder = f"/acme/gate/releases/download/v{self.version}"
        self.github.files = {f"{folder}/{name}": archive.getvalue(), f"{folder}/SHA256SUMS": sums}
        self.github.files[f"{folder}/SOURCES"] = (sources or run(ROOT / "action/sources.sh")).encode()
        return program

    def test_a_release_binary_is_used_only_with_its_checksum(self):
        self.release(checksum="0" * 64)
        self.assertIsNone(self.install())
        self.assertIn("does not match its checksum", self.log)
        program = self.release()
        self.assertEqual(self.install().read_bytes(), program)

    def test_a_login_page_in_place_of_a_file_leads_to_a_build(self):
        cargo = self.scratch / "bin/cargo"
        cargo.parent.mkdir()
        cargo.write_text("#!/bin/sh\necho cargo $1\n[ $1 = clean ]\n")
        cargo.chmod(0o755)
        for replaced in ["SHA256SUMS", ".tar.gz"]:
            self.release()
            self.github.files |= {
                path: b"<html>Sign in</html>" for path in self.github.files if path.endswith(replaced)
            }
            self.install(PATH=f"{cargo.parent}:{self.env['PATH']}")
            self.assertIn("cargo build", self.log)

    def test_each_generation_of_cards_gets_its_own_archive(self):
        smi = self.scratch / "bin/nvidia-smi"
        smi.parent.mkdir(exist_ok=True)
        smi.write_text("#!/bin/sh\ncase $1 in --id=0) echo 8.6 ;; --id=1) echo 9.0 ;; --id=2) echo 12.0 ;; esac\n")
        smi.chmod(0o755)
        runner = {"GATE_CUDA": "auto", "PATH": f"{smi.parent}:{self.env['PATH']}"}
        for visible, ending in [("0", "-cuda"), ("1,0", "-cuda-sm90"), ("2", "-cuda-sm120")]:
            program = self.release(ending=ending)
            binary = self.install(CUDA_VISIBLE_DEVICES=visible, **runner)
            self.assertEqual(binary.read_bytes(), program)
        self.assertEqual(len(list((self.scratch / "tools").glob("*-cuda-*/cargo-latency-gate"))), 3)
        for target, ending in [("command: [x]", "-slim"), ("candle: { model: a/b, device: cpu }", "")]:
            program = self.release(ending=ending)
            self.assertEqual(self.install(target, **runner).read_bytes(), program)

    def test_a_toolkit_that_cudarc_does_not_list_is_given_a_version_that_it_does(self):
        programs = {"nvcc": "echo 'Cuda compilation tools, release 13.5, V13.5.1'", "nvidia-smi": "true"}
        programs["cargo"] = 'echo "$1 for $CUDARC_CUDA_VERSION"; [ $1 = clean ]'
        for name, script in programs.items():
            (self.scratch / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.scratch / name).chmod(0o755)
        self.install(GATE_CUDA="auto", PATH=f"{self.scratch}:{self.env['PATH']}")
        self.assertIn("build for 13000", self.log)

    def reuse_the_debug_build(self):
        """Makes a release build a debug one, so that only the gate is compiled. Cargo reuses no renamed folder."""
        quick = "--config=profile.dev.package.latency-gate-core.opt-level=0"
        cargo = self.scratch / "bin/cargo"
        cargo.parent.mkdir()
        cargo.write_text(f'#!/bin/bash\nexec {shutil.which("cargo")} "${{@/#--release/{quick}}}"\n')
        cargo.chmod(0o755)
        self.env["PATH"] = f"{cargo.parent}:{self.env['PATH']}"
        target = self.scratch / "tools/target-cpu"
        target.mkdir(parents=True)
        run("cp", "-a", ROOT / "target/debug", target)
        (target / "release").symlink_to("debug")

    def test_other_sources_than_the_releases_are_built_once(self):
        self.release(sources="other")
        self.reuse_the_debug_build()
        self.assertIn("Usage", run(self.install(), "--help"))
        self.assertIn("Compiling cargo-latency-gate", self.log)
        self.assertNotIn("Compiling proc-macro2", self.log)
        self.assertIsNotNone(self.install())
        self.assertEqual(self.log, "")


class Workflows(Scratch):
    def test_the_workflows_that_init_writes_are_clean_and_use_only_real_inputs(self):
        run("git", "init", cwd=self.scratch)
        shutil.copy(ROOT / "action.yml", self.scratch)
        for runner, options, count in [
            ("ubuntu-latest", "", 2),
            ("self-hosted,linux", "--forks --workflow bless --workflow drift", 4),
            ("self-hosted", "", 1),
        ]:
            for action, lint in [("./", "actionlint"), (f"acme/gate@{'a' * 40}", "zizmor --offline .github/workflows")]:
                shutil.rmtree(self.scratch / ".github", ignore_errors=True)
                words = f"init --github --action={action} --runner={runner} {options}".split()
                run(GATE, *words, cwd=self.scratch, env=self.env)
                linted = subprocess.run(lint.split(), cwd=self.scratch, capture_output=True, text=True)
                self.assertEqual(linted.returncode, 0, linted.stdout + linted.stderr)
                self.assertEqual(len(list(self.scratch.glob(".github/workflows/*"))), count)

    def test_the_pipelines_of_other_services_fit_their_published_schemas(self):
        for service, schema, files in [
            ("gitlab", "gitlab-ci", [".gitlab-ci.yml", ".gitlab/latency-gate.yml"]),
            ("buildkite", "buildkite", [".buildkite/latency-gate.yml"]),
        ]:
            run(GATE, "init", f"--{service}", "--runner=gpu", cwd=self.scratch, env=self.env)
            run("check-jsonschema", f"--builtin-schema=vendor.{schema}", *files, cwd=self.scratch)


def bring_loopback_up():

    set_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


if __name__ == "__main__":
    # act opens a socket outward when it starts, so everything runs in a network that has only loopback.
    if "LATENCY_GATE_ISOLATED" not in os.environ:
        if not OPENAPI.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            run("npm", "pack", "@octokit/openapi@24.0.0", cwd=CACHE)
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        words = ["unshare", "--net", *as_root, sys.executable, *sys.argv]
        os.execvpe("unshare", words, os.environ | {"LATENCY_GATE_ISOLATED": "1", "CARGO_NET_OFFLINE": "true"})
    bring_loopback_up()
    unittest.main(argv=[sys.argv[0], *sys.argv[2:]])
