#!/usr/bin/env python3
"""Measures how one sample's step time and peak memory grow with its length.

scripts/benchmark_length.py window train.attention=reference
"""

import argparse
import json
import multiprocessing
import resource

from benchmark import measure
from launched_job import BIN, ROOT, Record

LENGTHS = (2048, 4096, 8192, 16384)
SHAPE = {"layers": 2, "hidden": 256, "heads": 4, "kv_heads": 2, "ffn": 768}
ATTENTION: dict[str, Record] = {
    "full": {"family": "mistral", "sliding_window": 0},
    "window": {"family": "mistral", "sliding_window": 128},
    "deltanet": {"family": "qwen3_5_text", "linear_key_heads": 2, "linear_value_heads": 4},
}


def measure_length(length: int, attention: str, overrides: list[str]) -> Record:
    """Needs a process of its own, since the peak RSS is the largest of any of its children."""
    settings = {
        "model": SHAPE | ATTENTION[attention],
        "data.sequence_length": length,
        "train": {"global_batch": 1, "micro_batch": 1, "steps": 8, "eval_every": 0},
    }
    words = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    result = measure(BIN / "braid", str(ROOT / "configs/tiny.json"), [*words, *overrides])
    rss_gib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    return {
        "tokens": length,
        "step_s": round(length / result["tokens_per_s"], 3),
        "peak_gib": result.get("peak_gib", round(rss_gib, 3)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("attention", choices=ATTENTION)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = parser.parse_args()
    for length in LENGTHS:
        with multiprocessing.Pool(1) as process:
            row = process.apply(measure_length, (length, arguments.attention, arguments.overrides))
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
