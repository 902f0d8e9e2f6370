"""Runs the real programs under scripts/simulate_gpu."""

import json
import os
import subprocess

import pytest
from conftest import BIN, ROOT, braidrun
from launched_job import read_events

needs_simulator = pytest.mark.skipif(
    not (BIN.parent / "simulated_gpu/libsimulated_compute.so").exists(),
    reason="needs a build with CUDA",
)
ENVIRONMENT = {"BRAID_BUILD_DIR": str(BIN.parent), "OMP_NUM_THREADS": "1"}
SIMULATE = ROOT / "scripts/simulate_gpu"

# Adam's usual eps would amplify rounding, and a constant rate lets a run go on past its end.
TINY = {
    "model.ffn": 128,
    "data": {"train": "tests/fixtures/prose.txt", "sequence_length": 32, "split": "90,10"},
    "train": {"steps": 3, "global_batch": 4, "micro_batch": 2, "eval_every": 0, "eval_batches": 1},
    "optimizer": {"eps": 1e-3, "lr": 1e-3, "schedule": "constant", "warmup_steps": 0},
    "monitor.port": 0,
}


def overrides(*settings):
    return [f"{key}={json.dumps(value)}" for one in settings for key, value in one.items()]


def simulate(*words, status=0, **variables):
    done = subprocess.run(
        [SIMULATE, *words],
        cwd=ROOT,
        env={**os.environ, **ENVIRONMENT, **variables},
        capture_output=True,
        encoding="utf-8",
        timeout=400,
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


class GpuRun:
    """Trains configs/tiny.json into `folder`. `flags` are the simulator's."""

    def __init__(self, folder, settings=None, *flags, ranks=1, program="braid", **how):
        self.folder = folder
        trace = folder.with_suffix(".trace")
        words = overrides(TINY, settings or {}, {"output": str(folder), "train.device": "cuda"})
        launcher = braidrun(ranks) if ranks > 1 else []
        command = [*launcher, BIN / program, "train", "configs/tiny.json", *words]
        self.done = simulate("--trace", trace, *flags, *command, **how)
        self.trace = trace.read_text()
        self.notices = [line for line in self.done.stderr.splitlines() if "notice  " in line]

    def losses(self):
        return [step["loss"] for step in read_events(self.folder, "step")]

    def did(self, *things):
        return [thing in self.trace for thing in things]
