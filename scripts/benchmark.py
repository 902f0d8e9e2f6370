#!/usr/bin/env python3
"""Times one rank's training on random text, and prints a JSON line for each config.

scripts/benchmark.py configs/benchmarks/cpu-small.json train.kernels=reference
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from launched_job import BIN, Record, read_events

WARM_UP_STEPS = 3  # for FP8 calibration, GEMM autotuning and CUDA graph capture
TEXT_BYTES = 1 << 22


def has_finished(run: Path) -> bool:
    steps = read_events(run, "step")
    return (
        bool(steps)
        and len(steps) == json.loads((run / "config.json").read_text())["train"]["steps"]
    )


def train(command: list[str], run: Path) -> list[Record]:
    """Ends the job at its last step, since saving a large model takes longer than timing it."""
    with subprocess.Popen([*command, f"output={run}"], stdout=sys.stderr) as job:
        while job.poll() is None and not has_finished(run):
            time.sleep(0.25)
        job.kill()
    if not has_finished(run):
        sys.exit(job.returncode)
    return read_events(run, "step")


def measure(braid: Path, config: str, overrides: list[str]) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text")
        text.write_bytes(random.Random(0).randbytes(TEXT_BYTES))
        began = time.time()
        data = json.dumps({"path": str(text), "format": "bytes"})
        steps = train([str(braid), "train", config, f"data.train={data}", *overrides], Path(folder))
    timed = steps[WARM_UP_STEPS:]
    if not timed:
        sys.exit(f"train.steps must be more than the {WARM_UP_STEPS} that warm up")
    result: Record = {
        "config": config,
        "overrides": overrides,
        "tokens_per_s": round(statistics.median(step["tokens_per_s"] for step in timed)),
        # On a GPU the first record is written a step late, so this is an upper bound.
        "first_step_s": round(steps[0]["time"] - began, 1),
    }
    for field in ("mfu", "peak_gib"):
        if field in timed[0]:
            result[field] = round(statistics.median(step[field] for step in timed), 3)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="+", metavar="CONFIG|key=value")
    parser.add_argument("--braid", type=Path, default=BIN / "braid")
    arguments = parser.parse_args()
    if not arguments.braid.exists():
        parser.error(f"{arguments.braid} is missing; run scripts/build")
    overrides = [word for word in arguments.words if "=" in word]
    configs = [word for word in arguments.words if word not in overrides]
    if not configs:
        parser.error("a config is missing")
    for config in configs:
        print(json.dumps(measure(arguments.braid, config, overrides)), flush=True)


if __name__ == "__main__":
    main()
