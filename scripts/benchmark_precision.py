#!/usr/bin/env python3
"""Trains a small model of each kind for 300 steps on a text, in bf16 and in FP8, and fails unless
its validation loss ends within 1% and 2% of that of the reference kernels in fp32.

scripts/benchmark_precision.py shakespeare.txt --imitate-fp8
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from launched_job import BIN, ROOT, read_events

MODEL = [
    *("model.hidden=128", "model.ffn=384", "data.sequence_length=128", "data.split=90,10"),
    *("train.global_batch=16", "train.eval_every=0", "train.eval_batches=50"),
    *("optimizer.lr=2e-3", "optimizer.min_lr=2e-4", "monitor.port=0"),
]
REFERENCE = "train.kernels=reference"
ALLOWED_PERCENT = {"bf16": 1, "fp8": 2}


def final_loss(settings: list[str]) -> float:
    with tempfile.TemporaryDirectory() as run:
        command = [f"{BIN}/braid", "train", f"{ROOT}/configs/tiny.json", f"output={run}"]
        job = subprocess.run([*command, *settings], stdout=subprocess.DEVNULL, check=False)
        if job.returncode != 0:
            sys.exit(job.returncode)
        return float(read_events(Path(run), "eval")[-1]["loss"] or "nan")


def compare(family: str, settings: list[str], imitates_fp8: bool) -> bool:
    settings = [*settings, f"model.family={family}"]
    expected = final_loss([*settings, "train.precision=fp32", REFERENCE])
    agrees = True
    for precision, allowed in ALLOWED_PERCENT.items():
        kernels = [REFERENCE] if precision == "fp8" and imitates_fp8 else []
        loss = final_loss([*settings, f"train.precision={precision}", *kernels])
        percent = 100 * (loss / expected - 1)
        row = {"family": family, "precision": precision, "loss": loss, "reference": expected}
        print(json.dumps(row | {"percent": round(percent, 2), "allowed": allowed}), flush=True)
        agrees &= abs(percent) <= allowed
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("text", nargs="+", help="a megabyte or more in all")
    parser.add_argument("--imitate-fp8", action="store_true", help="where the device has none")
    parser.add_argument("--seed", type=int, default=1234)
    arguments = parser.parse_args()
    if not (BIN / "braid").exists():
        parser.error(f"{BIN}/braid is missing; run scripts/build")
    settings = [*MODEL, f"data.train={json.dumps(arguments.text)}", f"train.seed={arguments.seed}"]
    verdicts = [compare(family, settings, arguments.imitate_fp8) for family in ("llama", "gpt2")]
    sys.exit(0 if all(verdicts) else "a loss is further from the reference's than is allowed")


if __name__ == "__main__":
    main()
