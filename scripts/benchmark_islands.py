#!/usr/bin/env python3
"""Trains a small model on a text. From its checkpoint of step 500, two machines (network
namespaces) on a slowed link train 500 more: as data replicas, and as two islands. It fails unless
the islands' validation loss ends within 5% of the replicas', with 50 times fewer bytes on the link.

scripts/benchmark_islands.py shakespeare.txt --rate 100mbit
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import namespaces
from launched_job import BIN, ROOT, Record, read_events

TRAIN = [
    *(f"{BIN}/braid", "train", f"{ROOT}/configs/tiny.json", "train.device=cpu", "monitor.port=0"),
    *("model.layers=4", "model.hidden=128", "model.ffn=384", "data.sequence_length=128"),
    *("data.split=90,10", "train.global_batch=32", "train.eval_every=0", "train.eval_batches=50"),
    *("optimizer.lr=2e-3", "optimizer.min_lr=2e-4", "train.steps=1000"),
]
MAX_PERCENT_WORSE = 5
MIN_TRAFFIC_REDUCTION = 50


def wait_for_all(jobs: list[subprocess.Popen[bytes]]) -> None:
    if any(statuses := [job.wait() for job in jobs]):
        sys.exit(max(statuses))


def train_base(run: Path, settings: list[str]) -> Path:
    """The whole run, on this machine's own network. Returns its checkpoint of half way."""
    command = [f"{BIN}/braidrun", "--nproc-per-node=2", *TRAIN, *settings, f"output={run}"]
    job = subprocess.Popen([*command, "checkpoint.keep_every=500"], stdout=subprocess.DEVNULL)
    wait_for_all([job])
    return run / "checkpoints/step-00000500"


def train_second_half(run: Path, settings: list[str], rate: str) -> Record:
    command = [*TRAIN, *settings, f"output={run}"]
    with closing(namespaces.Cluster(2)) as cluster:
        launcher = [f"{BIN}/braidrun", "--nnodes=2", f"--rdzv-endpoint={cluster.address(0)}"]
        for node in (0, 1):
            cluster.limit_rate(node, rate, burst="64kb")
        began = time.monotonic()
        wait_for_all(
            [
                subprocess.Popen(
                    [
                        *machine.prefix,
                        "env",
                        "OMP_NUM_THREADS=1",
                        *launcher,
                        f"--node-rank={node}",
                        *command,
                    ],
                    stdout=subprocess.DEVNULL,
                )
                for node, machine in enumerate(cluster.nodes)
            ]
        )
        seconds = time.monotonic() - began
        sent = sum(machine.bytes_sent() for machine in cluster.nodes)
    return {
        "loss": read_events(run, "eval")[-1]["loss"],
        "link_bytes": sent,
        "seconds": round(seconds, 1),
        "meeting_seconds": round(sum(m["meeting_s"] for m in read_events(run, "meeting")), 1),
    }


def compare(folder: Path, settings: list[str], rate: str, compressions: list[str]) -> bool:
    settings = [*settings, f"checkpoint.from={train_base(folder / 'base', settings)}"]
    replicas = train_second_half(folder / "replicas", settings, rate)
    print(json.dumps({"as": "data replicas"} | replicas), flush=True)
    passes = True
    for compression in compressions:
        keys = ["islands.count=2", "islands.sync_every=20", f"islands.compression={compression}"]
        row = train_second_half(folder / compression, [*settings, *keys], rate)
        percent = 100 * (row["loss"] / replicas["loss"] - 1)
        times = replicas["link_bytes"] / row["link_bytes"]
        row |= {"percent_worse": round(percent, 2), "times_fewer_bytes": round(times, 1)}
        print(json.dumps({"as": f"islands, {compression}"} | row), flush=True)
        passes &= percent <= MAX_PERCENT_WORSE
        passes &= times >= MIN_TRAFFIC_REDUCTION or not compression.endswith("8")
    return passes


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("text", nargs="+", help="a megabyte or more in all")
    parser.add_argument("--rate", default="100mbit", help="in each direction, as tc writes it")
    parser.add_argument(
        "--compression",
        nargs="+",
        default=["uniform8", "quantile8"],
        choices=["none", "float16", "uniform8", "quantile8"],
        help="only the 8-bit ones are held to the bytes",
    )
    parser.add_argument("--seed", type=int, default=1234)
    arguments = parser.parse_args()
    if not (BIN / "braid").exists():
        parser.error(f"{BIN}/braid is missing; run scripts/build")
    if not namespaces.are_available():
        parser.error("this needs `ip` and `tc`, and root or user namespaces")
    settings = [f"data.train={json.dumps(arguments.text)}", f"train.seed={arguments.seed}"]
    with tempfile.TemporaryDirectory() as folder:
        passes = compare(Path(folder), settings, arguments.rate, arguments.compression)
    sys.exit(0 if passes else "the islands fall short")


if __name__ == "__main__":
    main()
