#!/usr/bin/env python3
"""Times saving, loading and exporting GPT-2 small and a tenth of it, and prints a JSON line for each.

Each figure is a median, and stands beside the plain operation that it should be near, on one thread.
"""

import argparse
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from launched_job import BIN, ROOT, Record, ask_monitor, read_events

REPEATS = 5
MODELS = {
    "a tenth": ["model.layers=4", "model.hidden=204", "model.head_dim=17", "model.ffn=816"],
    "124M": [],
}
# Short steps, and a save by steps that never comes, for which the job reserves its host memory.
SETTINGS = [
    f"data.train={ROOT / 'README.md'}",
    "data.sequence_length=8",
    "model.positions=1024",
    "train.steps=1e9",
    "train.global_batch=2",
    "train.micro_batch=1",
    "train.device=auto",
    "checkpoint.every=5e8",
    "checkpoint.keep=1",
    "monitor.port=0",
]


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@contextmanager
def job(command: list[str], run: Path) -> Iterator[Callable[[str, int], Record]]:
    """Gives a function that waits for the nth record of a kind."""
    words = [*command, f"output={run}"]
    with subprocess.Popen(
        words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:

        def wait_for(kind: str, count: int) -> Record:
            while len(found := read_events(run, kind)) < count:
                if process.poll() is not None:
                    sys.exit(process.communicate()[1])
                time.sleep(0.1)
            return found[-1]

        try:
            yield wait_for
        finally:
            process.kill()  # SIGTERM would save again, and prune the checkpoint being measured


def measure_saves(command: list[str], run: Path) -> Record:
    saves = []
    with job(command, run) as wait_for:
        wait_for("step", 3)
        for count in range(1, REPEATS + 1):
            ask_monitor(run, "/checkpoint", "POST")
            saves.append(wait_for("checkpoint", count))
    size = saves[0]["bytes"]
    source, target = memoryview(bytearray(b"1" * size)), memoryview(bytearray(b"2" * size))
    copies = [timed(lambda: target.__setitem__(slice(None), source)) for _ in range(REPEATS)]
    return {
        "bytes": size,
        "held_s": statistics.median(save["held_s"] for save in saves),
        "plain_copy_s": statistics.median(copies),
        "save_s": statistics.median(save["save_s"] for save in saves),
    }


def measure_loads(command: list[str], run: Path, cached: bool) -> Record:
    """The baselines are a read into preallocated memory, and `cat`."""
    files = list(run.glob("checkpoints/step-*/*"))
    memory = bytearray(b"1" * max(path.stat().st_size for path in files))

    def read_files() -> None:
        for path in files:
            with path.open("rb", buffering=0) as file:
                file.readinto(memory)

    def prepare_cache() -> None:
        read_files()
        for path in [] if cached else files:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def stream_files() -> None:
        subprocess.run(["cat", *files], stdout=subprocess.DEVNULL, check=True)

    def load() -> float:
        count = len(read_events(run, "resume")) + 1
        with job(command, run) as wait_for:
            return float(wait_for("resume", count)["load_s"])

    ways: dict[str, Callable[[], float]] = {
        "load_s": load,
        "read_s": partial(timed, read_files),
        "cat_s": partial(timed, stream_files),
    }
    seconds = defaultdict(list)
    for _, name in itertools.product(range(REPEATS), ways):
        prepare_cache()
        seconds[name if cached else "cold_" + name].append(ways[name]())
    return {name: statistics.median(values) for name, values in seconds.items()}


def peak_bytes(command: list[str]) -> int:
    """Peak RSS, through a small process, since a child's starts from its parent's."""
    script = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""
    return int(subprocess.check_output([sys.executable, "-c", script, *command]))


def measure_export(braid: str, run: Path) -> Record:
    manifest = json.loads(next(run.glob("checkpoints/step-*/manifest.json")).read_text())
    began = time.perf_counter()
    peak = peak_bytes([braid, "export", str(run), str(run / "export"), "--dtype=fp32"])
    return {
        "export_s": time.perf_counter() - began,
        "export_bytes_over_idle": peak - peak_bytes([braid, "--version"]),
        "largest_tensor_bytes": max(
            4 * math.prod(one["shape"]) for one in manifest["tensors"].values()
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="on the disk to measure; it needs 4 GB")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    launcher = [str(BIN / "braidrun"), f"--nproc-per-node={arguments.ranks}"]
    config = str(ROOT / "configs/benchmarks/gpt2-124m.json")
    for name, shape in MODELS.items():
        command = [*launcher, "braid", "train", config, *SETTINGS, *shape, *arguments.overrides]
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            run = Path(folder)
            result = measure_saves(command, run)
            result |= measure_loads(command, run, cached=True)
            result |= measure_loads(command, run, cached=False)
            result |= measure_export(str(BIN / "braid"), run)
        print(
            json.dumps({"model": name} | {key: round(value, 4) for key, value in result.items()}),
            flush=True,
        )


if __name__ == "__main__":
    main()
