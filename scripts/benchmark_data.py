#!/usr/bin/env python3
"""Times starting on a large corpus, feeding a rank, and prepare_data.py. Prints JSON lines.

.venv/bin/python scripts/benchmark_data.py start feed
.venv/bin/python scripts/benchmark_data.py prepare warm --tokenizer FOLDER --text FILE --megabytes 100 1000
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import re
import shutil
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from launched_job import BIN, ROOT
from numpy.typing import NDArray

if TYPE_CHECKING:
    from preparing.tokenizer import Tokenizer

TINY = str(ROOT / "configs/tiny.json")
TURN_SECONDS = 1
INPUT_KINDS = ["plain", "text", "messages"]
PACKINGS = {
    "stream": [],
    "isolated": ["data.isolate_documents=true"],
    "whole": ["data.isolate_documents=true", "data.packing=whole"],
}

Row = dict[str, object]


def write_pair(prefix: Path, lengths: NDArray[np.int32], is_sparse: bool) -> None:
    sizes = lengths.astype(np.int64) * 2
    with prefix.with_suffix(".idx").open("wb") as index:
        index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(sizes), len(sizes) + 1))
        for array in (lengths, sizes.cumsum() - sizes, np.arange(len(sizes) + 1)):
            index.write(array.data)
    with prefix.with_suffix(".bin").open("wb") as tokens:
        tokens.truncate(sizes.sum())
        if not is_sparse:
            tokens.write(np.random.default_rng(0).integers(0, 256, lengths.sum(), np.uint16).data)


def random_lengths(count: int, longest: int) -> NDArray[np.int32]:
    return np.random.default_rng(0).integers(2, longest + 1, count, np.int32)


def uncache(folder: Path) -> None:
    for path in folder.glob("data*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def seconds_to_step_1(overrides: list[str]) -> float:
    """From the launch to the record of that step."""
    settings = ["data.sequence_length=1024", "train.global_batch=4", "train.micro_batch=1"]
    settings += ["train.steps=1", "train.eval_batches=1", *overrides]
    with tempfile.TemporaryDirectory() as run:
        began = time.time()
        command = [str(BIN / "braid"), "train", TINY, *settings, f"output={run}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        first = json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[0])
    return float(round(first["time"] - began, 2))


def cold_and_warm_start(folder: Path, overrides: list[str]) -> Row:
    uncache(folder)
    return {cache: seconds_to_step_1(overrides) for cache in ("uncached_s", "cached_s")}


def start(folder: Path, _: argparse.Namespace) -> Iterator[Row]:
    for documents, longest in itertools.product((10**7, 10**8), (1024, 20_000)):
        lengths = random_lengths(documents, longest)
        write_pair(folder / "data", lengths, is_sparse=True)
        for name, overrides in PACKINGS.items():
            if name != "whole" or longest <= 1024:
                seconds = cold_and_warm_start(folder, [f"data.train={folder / 'data'}", *overrides])
                yield {"documents": documents, "tokens": int(lengths.sum()), "cut": name} | seconds
    for path in folder.iterdir():
        path.unlink()
    for shards in (1000, 10_000):
        for number in range(shards):
            with (folder / f"data-{number:05}").open("wb") as shard:
                shard.write(struct.pack("<3i", 20240520, 1, 10**8))
                shard.truncate(1024 + 2 * 10**8)
        seconds = cold_and_warm_start(folder, [f"data.train={folder / 'data-*'}"])
        yield {"shards": shards, "tokens": shards * 10**8} | seconds


def feed(folder: Path, _: argparse.Namespace) -> Iterator[Row]:
    write_pair(folder / "data", random_lengths(2_000_000, 1024), is_sparse=False)
    for length, (name, overrides) in itertools.product((1024, 8192), PACKINGS.items()):
        settings = [f"data.train={folder / 'data'}", f"data.sequence_length={length}", *overrides]
        settings += [f"train.global_batch={2**19 // length}", "train.steps=200"]
        uncache(folder)
        row: Row = {"sequence_length": length, "cut": name}
        for cache in ("uncached_tokens_per_s", "cached_tokens_per_s"):
            printed = subprocess.check_output([BIN / "feed_rate", TINY, *settings])
            row[cache] = round(float(printed), -6)
        yield row


def memory_of_tree(pid: int) -> int:
    """The proportional set size in KiB, which counts a page that the workers share once."""
    try:
        size = re.findall(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[0]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except (OSError, IndexError):  # it has ended
        return 0
    return int(size) + sum(memory_of_tree(int(child)) for child in children)


def interleaved(script: list[str], peer: Callable[[], object]) -> dict[str, float]:
    """The script's seconds and peak memory, and the mean seconds of a call of `peer`.

    They take turns on the machine, so that a change in its speed affects both alike.
    """
    seconds, memory, calls = 0.0, 0, []
    before = os.times()
    quiet = subprocess.DEVNULL
    with subprocess.Popen(script, stdout=quiet, stderr=quiet, process_group=0) as process:
        while process.returncode is None:
            began = time.perf_counter()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(TURN_SECONDS)
            seconds += time.perf_counter() - began
            with paused(process):
                memory = max(memory, memory_of_tree(process.pid))
                calls.append(timed(peer))
    if process.returncode != 0:
        sys.exit(f"this failed: {' '.join(script)}")
    after = os.times()
    return {
        "seconds": seconds,
        "cpu_seconds": sum(after[2:4]) - sum(before[2:4]),
        "peak_mib": memory / 1024,
        "peer_seconds": statistics.mean(wall for wall, _ in calls),
        "peer_cpu_seconds": statistics.mean(cpu for _, cpu in calls),
    }


@contextlib.contextmanager
def paused(process: subprocess.Popen[bytes]) -> Iterator[None]:
    if process.returncode is not None:
        yield
        return
    os.killpg(process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.killpg(process.pid, signal.SIGCONT)


def timed(call: Callable[[], object]) -> tuple[float, float]:
    """Wall time and CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    call()
    return time.perf_counter() - wall, time.process_time() - cpu


def samples(tokenizer: "Tokenizer", text: str, size: int) -> dict[str, tuple[str, list[str]]]:
    """For each kind of input: the text as a file of that kind, and what is tokenized of it."""
    texts = [text[at : at + size] for at in range(0, len(text) - size, size)]
    turns = list(enumerate(["user", "assistant"] * 2))
    chats = [
        [{"role": role, "content": t[n * size // 4 : (n + 1) * size // 4]} for n, role in turns]
        for t in texts
    ]
    return {
        "plain": ("".join(texts), texts),
        "text": ("".join(json.dumps({"text": t}) + "\n" for t in texts), texts),
        "messages": (
            "".join(json.dumps({"messages": chat}) + "\n" for chat in chats),
            [tokenizer.render(chat) for chat in chats],
        ),
    }


def prepare(folder: Path, arguments: argparse.Namespace) -> Iterator[Row]:
    """Against encode_batch_fast on all cores, with its texts in memory and nothing written."""
    from preparing.tokenizer import Tokenizer

    tokenizer = Tokenizer.from_folder(arguments.tokenizer)
    kinds = samples(tokenizer, arguments.text.read_text(), arguments.record_characters)
    script = [sys.executable, str(ROOT / "scripts/prepare_data.py"), str(folder / "in")]
    script += ["--tokenizer", arguments.tokenizer, "--output", str(folder / "out")]
    for kind, megabytes in itertools.product(arguments.kinds, arguments.megabytes):
        content, texts = kinds[kind]
        repeats = max(round(megabytes * 10**6 / len(content.encode())), 1)
        with (folder / "in").open("w") as file:
            file.writelines(itertools.repeat(content, repeats))
        encode = tokenizer.backend.encode_batch_fast
        took = interleaved(script, functools.partial(encode, texts, add_special_tokens=False))
        yield {
            "input": kind,
            "megabytes": megabytes,
            "seconds": round(took["seconds"], 1),
            "peak_mib": round(took["peak_mib"]),
            "rate_over_tokenizers": round(took["peer_seconds"] * repeats / took["seconds"], 2),
            "by_cpu_time": round(took["peer_cpu_seconds"] * repeats / took["cpu_seconds"], 2),
        }


def warm(folder: Path, arguments: argparse.Namespace) -> Iterator[Row]:
    """Time to step 1 from cached raw text, and from the cache's .bin and .idx directly."""
    text = arguments.text.read_bytes()
    keys = [f"model.tokenizer={arguments.tokenizer}", f"data.cache={folder / 'cache'}"]
    for megabytes in arguments.megabytes:
        raw = folder / f"{megabytes}.txt"
        with raw.open("wb") as file:
            file.writelines(itertools.repeat(text, max(megabytes * 10**6 // len(text), 1)))
        row: Row = {
            "megabytes": megabytes,
            "first_s": seconds_to_step_1([*keys, f"data.train={raw}"]),
        }
        (pair,) = folder.glob("cache/*/*.idx")
        os.utime(raw)
        row["touched_s"] = seconds_to_step_1([*keys, f"data.train={raw}"])
        for name, data in {"warm_s": raw, "pair_s": pair}.items():
            times = [seconds_to_step_1([*keys, f"data.train={data}"]) for _ in range(7)]
            row[name] = statistics.median(times)
        shutil.rmtree(folder / "cache")
        yield row


def main() -> None:
    parts = {"start": start, "feed": feed, "prepare": prepare, "warm": warm}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--tokenizer", help="for prepare and warm: a folder, with a chat template")
    parser.add_argument("--text", type=Path, help="for prepare and warm: about a megabyte of prose")
    parser.add_argument("--kinds", nargs="+", choices=INPUT_KINDS, default=INPUT_KINDS)
    parser.add_argument("--megabytes", nargs="+", type=int, default=[100, 1000], help="of input")
    parser.add_argument("--record-characters", type=int, default=2000)
    parser.add_argument("--folder", help="on the disk to measure; it needs 3 GB")
    arguments = parser.parse_args()
    if {"prepare", "warm"} & {*arguments.parts} and not (arguments.tokenizer and arguments.text):
        parser.error("prepare and warm need --tokenizer and --text")
    if "feed" in arguments.parts and not (BIN / "feed_rate").exists():
        parser.error("build/bin/feed_rate is missing; scripts/test builds it")
    for part in arguments.parts:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            for row in parts[part](Path(folder), arguments):
                print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
