#!/usr/bin/env python3
"""Times recovery on the tiny model, and the store's load, and prints a JSON line for each."""

import argparse
import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from launched_job import BIN, LaunchedJob

TIMEOUT_SECONDS = 5
SETTINGS = ["train.steps=1e6", "checkpoint.every=10", f"health.timeout_s={TIMEOUT_SECONDS}"]


def wait_until_training(job: LaunchedJob, rank: int, restarts: int) -> int:
    """Returns the rank's process, once it is training."""
    pid = job.pid_of(rank, restarts)
    job.first_step_after(time.time() + 1)
    return pid


def kill_to_next_step(job: LaunchedJob, rank: int, restarts: int) -> float:
    pid = wait_until_training(job, rank, restarts)
    killed = time.time()
    os.kill(pid, signal.SIGKILL)
    job.pid_of(rank, restarts + 1)
    return float(job.first_step_after(time.time())["time"] - killed)


def timeout_to_blame(job: LaunchedJob, rank: int, restarts: int) -> float:
    pid = wait_until_training(job, rank, restarts)
    frozen = time.time()
    os.kill(pid, signal.SIGSTOP)
    cause = job.wait_for("a cause", lambda: job.causes()[restarts:])[0]
    if f"rank {rank} (pid {pid} " not in cause:
        raise SystemExit(f"rank {rank} was frozen, but: {cause}")
    return time.time() - frozen - TIMEOUT_SECONDS


def summary(seconds: Sequence[float]) -> dict[str, float]:
    return {"median": round(statistics.median(seconds), 2), "most": round(max(seconds), 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    repeats = arguments.repeats
    for ranks in arguments.ranks:
        settings = [*SETTINGS, "train.micro_batch=4"]
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(LaunchedJob(Path(folder, "run"), ranks, settings)) as job,
        ):
            kills = [kill_to_next_step(job, i % ranks, i) for i in range(repeats)]
            hangs = [timeout_to_blame(job, i % ranks, repeats + i) for i in range(repeats)]
        times = {"kill_to_step_s": summary(kills), "timeout_to_naming_s": summary(hangs)}
        print(json.dumps({"ranks": ranks, **times}), flush=True)
    for simulated in (8, 64, 512):
        subprocess.run([BIN / "store_load", str(simulated), "10"], check=True)


if __name__ == "__main__":
    main()
