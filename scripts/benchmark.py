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

WARM_UP_STEPS = 2
TEXT_BYTES = 1 << 22


def measure(braid: Path, config: str, overrides: list[str]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text")
        text.write_bytes(random.Random(0).randbytes(TEXT_BYTES))
        command = [str(braid), "train", config, f"data.train={text}", *overrides]
        began = time.time()
        job = subprocess.run([*command, f"output={folder}"], stdout=sys.stderr, check=False)
        if job.returncode != 0:
            sys.exit(job.returncode)
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    steps = [record for record in map(json.loads, lines) if record["event"] == "step"]
    timed = steps[WARM_UP_STEPS:]
    if not timed:
        sys.exit(f"train.steps must be more than the {WARM_UP_STEPS} that warm up")
    result: dict[str, object] = {
        "config": config,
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
    parser.add_argument("--braid", type=Path, default=Path(__file__).parents[1] / "build/bin/braid")
    arguments = parser.parse_args()
    if not arguments.braid.exists():
        parser.error(f"{arguments.braid} is missing; run scripts/build")
    overrides = [word for word in arguments.words if "=" in word]
    for config in arguments.words:
        if config not in overrides:
            print(json.dumps(measure(arguments.braid, config, overrides)), flush=True)


if __name__ == "__main__":
    main()
