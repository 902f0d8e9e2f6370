#!/usr/bin/env python3
"""Times a mixture of experts against the dense model with the same active parameters.

scripts/benchmark_experts.py configs/benchmarks/mixture-8x2.json --at-least 0.75
"""

import argparse
import json
import sys

from benchmark import measure
from launched_job import BIN

EXPERTS = 8
TOP_K = 2


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--ffn", type=int, default=2816, help="each expert's inner width")
    parser.add_argument("--at-least", type=float, default=0, help="fail below this ratio")
    arguments = parser.parse_args()
    models = {
        "mixture": {
            "family": "mixtral",
            "experts": EXPERTS,
            "experts_per_token": TOP_K,
            "ffn": arguments.ffn,
        },
        "dense": {"family": "llama", "experts": 0, "ffn": TOP_K * arguments.ffn},
    }
    rates = {}
    for name, keys in models.items():
        overrides = [*arguments.overrides, *(f"model.{key}={value}" for key, value in keys.items())]
        rates[name] = measure(BIN / "braid", arguments.config, overrides)["tokens_per_s"]
    ratio = rates["mixture"] / rates["dense"]
    print(json.dumps({"tokens_per_s": rates, "ratio": round(ratio, 3)}))
    if ratio < arguments.at_least:
        sys.exit(f"the mixture reaches {ratio:.2f} of the dense model, under {arguments.at_least}")


if __name__ == "__main__":
    main()
