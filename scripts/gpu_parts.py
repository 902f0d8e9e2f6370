"""The parts of scripts/check_gpu. Each adds its findings to a list, and raises if it fails."""

import json
import math
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from launched_job import BIN, ROOT, Record, read_events

SMALL_STEP = "gpt2-124m-small-step"
WORKLOADS = ("gpt2-124m", SMALL_STEP, "qwen2.5-1.5b", "llama3.2-1b")
SPEED_TABLE = [(name, "bf16") for name in WORKLOADS]
SPEED_TABLE += [(name, "fp8") for name in WORKLOADS if name != SMALL_STEP]
SECONDS_TO_STOP = 3
TAIL_LINES = 25


class PartFailed(Exception):
    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.tail = output.splitlines()[-TAIL_LINES:]


def stop_group(process: "subprocess.Popen[bytes]") -> None:
    """braidrun's ranks end with it. A process that is stuck in the driver is left behind."""
    try:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(SECONDS_TO_STOP)
    except (ProcessLookupError, subprocess.TimeoutExpired):
        pass


@dataclass
class Attempt:
    """One run of a part, with its deadline and findings."""

    deadline: float  # by time.monotonic()
    steps: int  # of `training`
    findings: list[str] = field(default_factory=list)  # lines of Markdown
    facts: Record = field(default_factory=dict)  # for the report's head

    def run(
        self, *command: str | Path, share: float = 1, statuses: tuple[int, ...] = (0,)
    ) -> subprocess.CompletedProcess[str]:
        """Ends it after `share` of the time that is left. Its notices become findings."""
        seconds = max(0.0, share * (self.deadline - time.monotonic()))
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
            try:
                status: int | None = process.wait(seconds)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                stop_group(process)
            output.seek(0)
            errors.seek(0)
            out, err = (file.read().decode(errors="replace") for file in (output, errors))
        notices = re.findall(r"^notice +(.*falling back.*)", err, re.MULTILINE)
        self.facts.setdefault("fallbacks", []).extend(notices)
        if status is None:
            raise PartFailed(f"stopped after {seconds:.0f} s", out + err)
        if status not in statuses:
            raise PartFailed(f"{Path(command[0]).name} exited with {status}", out + err)
        return subprocess.CompletedProcess(command, status, out, err)

    def quote(self, text: str) -> None:
        self.findings += ["```", *text.strip().splitlines(), "```"]

    def run_script(self, name: str, *words: str | Path) -> None:
        self.quote(self.run(sys.executable, "-B", ROOT / "scripts" / name, *words).stdout)

    def run_tests(self, pattern: str, *under: str) -> None:
        tests = [BIN / "braid_tests", "--gtest_brief=1", f"--gtest_filter={pattern}"]
        output = self.run(*under, *map(str, tests)).stdout
        if not re.search(r"PASSED +\] [1-9]", output):
            raise PartFailed("every test was skipped", output)
        self.findings += re.findall(r"^\[ +(?:PASSED|SKIPPED) +\] \d+ test.*", output, re.MULTILINE)


def doctor(attempt: Attempt) -> None:
    done = attempt.run(BIN / "braid", "doctor", "train.device=cuda", "--json", statuses=(0, 1))
    if not done.stdout.strip():
        raise PartFailed("braid doctor failed", done.stderr)
    report = json.loads(done.stdout)
    device = report["devices"][0]
    attempt.facts.update(card=device["device"], versions=report["versions"])
    agreeing = sum(kernel["agrees"] for kernel in report["kernels"])
    attempt.findings.append(
        f"{agreeing} of {len(report['kernels'])} kernels agree with their references. "
        f"A large GEMM runs at {device['product_tflop_per_s']:.0f} TFLOP/s, "
        f"and a copy at {device['copy_gb_per_s']:.0f} GB/s."
    )
    if done.returncode != 0:
        raise PartFailed("braid doctor found a fault", done.stderr)


def losses_of(attempt: Attempt, *overrides: str) -> list[float]:
    model = ["model.hidden=128", "model.heads=2", "model.ffn=384", "data.sequence_length=128"]
    data = ['data.train=["LICENSE","tests/fixtures/prose.txt"]', "data.split=100,0"]
    train = ["train.global_batch=4", "train.micro_batch=2", "train.eval_every=0"]
    rates = ["optimizer.lr=1e-3", "optimizer.min_lr=1e-4"]
    with tempfile.TemporaryDirectory() as run:
        words = [*model, *data, *train, *rates, "train.device=cuda", "monitor.port=0", *overrides]
        steps = f"train.steps={attempt.steps}"
        attempt.run(BIN / "braid", "train", "configs/tiny.json", *words, steps, f"output={run}")
        losses = [step["loss"] for step in read_events(Path(run), "step")]
    if len(losses) != attempt.steps:
        raise PartFailed(f"only {len(losses)} steps were applied")
    return losses


def training(attempt: Attempt) -> None:
    """Rounding soon makes two runs drift, so the start is checked tightly, the end loosely."""
    ours = losses_of(attempt)
    exact = losses_of(attempt, "train.kernels=reference", "train.precision=fp32")
    rounded = losses_of(attempt, "train.kernels=reference")
    error, usual = (math.dist(run[:10], exact[:10]) for run in (ours, rounded))
    end, exact_end = (statistics.mean(run[-max(1, len(run) // 6) :]) for run in (ours, exact))
    attempt.findings.append(
        f"Over the first ten steps the loss is {error:.2g} from the fp32 reference's, and the bf16 "
        f"reference's is {usual:.2g} from it. Over the last sixth of {attempt.steps} steps it is "
        f"{end:.4f}, against {exact_end:.4f}."
    )
    if error > 3 * usual or abs(end - exact_end) > 0.02 * exact_end:
        raise PartFailed("the losses differ from the reference path's")


def speed(attempt: Attempt) -> None:
    attempt.findings += [
        "| Workload | Precision | Tokens/s | MFU | Peak GiB | First step, s |",
        "|---|---|---|---|---|---|",
    ]
    failures = []
    for done, (name, precision) in enumerate(SPEED_TABLE):
        words = [f"configs/benchmarks/{name}.json", f"train.precision={precision}", "train.steps=7"]
        # One that hangs leaves time for the others.
        share = min(1.0, 2 / (len(SPEED_TABLE) - done))
        try:
            script = [sys.executable, "-B", "scripts/benchmark.py"]
            row = json.loads(attempt.run(*script, *words, share=share).stdout)
            fields = ("tokens_per_s", "mfu", "peak_gib", "first_step_s")
            cells = " | ".join(str(row.get(key, "-")) for key in fields)
        except PartFailed as failure:
            lacks_fp8 = "needs an Ada, Hopper or Blackwell GPU" in "".join(failure.tail)
            cells = "this card has no FP8" if lacks_fp8 else str(failure)
            failures += [] if lacks_fp8 else [failure]
        attempt.findings.append(f"| `{name}` | {precision} | {cells} |")
    if failures:
        raise failures[0]


def sanitizer(attempt: Attempt) -> None:
    """LibTorch's allocator would hide an overrun inside one of its large blocks."""
    for tool in ("memcheck", "racecheck", "synccheck"):
        attempt.run_tests(
            "Each/Kernel.*/gpu_Float:Each/Kernel.*/gpu_BFloat16",
            *("env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "compute-sanitizer", "--tool", tool),
            *("--error-exitcode", "1", "--kernel-name", "kns=run_rows"),
        )


def profile(attempt: Attempt) -> None:
    for name in WORKLOADS:
        config = f"configs/benchmarks/{name}.json"
        attempt.quote(
            name + "\n" + attempt.run(BIN / "braid", "bench", config, "--seconds=1").stdout
        )


def plan(attempt: Attempt) -> None:
    configs = [f"configs/benchmarks/{name}.json" for name in WORKLOADS]
    attempt.run_script("benchmark_plan.py", "--within", "0.1", *configs)


def experts(attempt: Attempt) -> None:
    config = "configs/benchmarks/mixture-8x2.json"
    attempt.run_script("benchmark_experts.py", config, "--at-least", "0.75")


def precision(attempt: Attempt) -> None:
    own = [
        text for text in ("docs/*.md", "runtime/*/*.cpp", "tests/*/*.cpp") if any(ROOT.glob(text))
    ]
    given = os.environ.get("BRAID_TEXT")
    texts = [Path(given).absolute()] if given else [ROOT / text for text in own]
    capabilities = attempt.run("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    has_fp8 = min(map(float, capabilities.stdout.split())) >= 8.9
    attempt.run_script("benchmark_precision.py", *texts, *([] if has_fp8 else ["--imitate-fp8"]))


def serve(attempt: Attempt) -> None:
    download = (
        "from huggingface_hub import snapshot_download as get\n"
        "print(get('distilbert/distilgpt2', allow_patterns=['*.json', 'model.safetensors']))"
    )
    own = ROOT / ".venv/bin/python"
    python = own if own.exists() else sys.executable
    model = os.environ.get("BRAID_MODEL") or attempt.run(python, "-c", download).stdout.strip()
    attempt.run_script("benchmark_serve.py", Path(model).absolute(), "--device=cuda")


@dataclass(frozen=True)
class Part:
    check: Callable[[Attempt], None]
    seconds: float  # its limit


EIGHT_RANKS = "Each/TwoByTwoByTwo.*/nccl:Train.OnGpusEightRanks*"

# The most valuable first. Each may also use what those before it have left of their time.
TEN_MINUTES = {
    "doctor": Part(doctor, 60),
    "kernels": Part(lambda attempt: attempt.run_tests("*/gpu:*/gpu_*"), 100),
    "training": Part(training, 60),
    "ranks": Part(lambda attempt: attempt.run_tests(EIGHT_RANKS), 140),
    "speed": Part(speed, 210),
}
ON_REQUEST = {
    "more-ranks": Part(lambda attempt: attempt.run_tests(f"*/nccl:*OnGpus*-{EIGHT_RANKS}"), 1800),
    **{
        check.__name__: Part(check, 1800)
        for check in (sanitizer, profile, plan, experts, precision, serve)
    },
}
