#!/usr/bin/env python3
"""Checks `braid plan` against `braid bench`, with a profile measured on this machine.

scripts/benchmark_plan.py configs/benchmarks/gpt2-124m.json --within 0.1
"""

import argparse
import json
import subprocess
import sys
import tempfile
from typing import Any

from launched_job import BIN


def braid(*words: str, ranks: int = 1) -> dict[str, Any]:
    launcher = [str(BIN / "braidrun"), f"--nproc-per-node={ranks}"] if ranks > 1 else []
    output = subprocess.check_output([*launcher, str(BIN / "braid"), *words, "--json"])
    return dict(json.loads(output))


def errors_of(words: list[str], profile: str, ranks: int) -> dict[str, float]:
    """The predictions' relative errors. Only a GPU reports its memory."""
    step = braid("bench", *words, "--only=step", ranks=ranks)["step"]
    plan = braid("plan", *words, "--as-given", f"--gpus={ranks}", f"--hardware={profile}")
    layout = plan["layouts"][0]
    errors = {"time": 1000 * layout["step_s"] / step["step_ms"] - 1}
    if "peak_gib" in step:
        errors["memory"] = layout["peak_gib"] / step["peak_gib"] - 1
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--set", nargs="*", default=[], metavar="key=value", help="for all configs")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--within", type=float, default=float("inf"), help="fail past this error")
    arguments = parser.parse_args()
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        profile = f"{folder}/here.json"
        braid("bench", f"--profile={profile}", "--seconds=10", ranks=arguments.ranks)
        for config in arguments.configs:
            errors = errors_of([config, *arguments.set], profile, arguments.ranks)
            print(config, *(f"{name} {error:+.1%}" for name, error in errors.items()))
            worst = max(worst, *map(abs, errors.values()))
    if worst > arguments.within:
        sys.exit(f"a prediction is off by {worst:.1%}, which is over {arguments.within:.0%}")


if __name__ == "__main__":
    main()
