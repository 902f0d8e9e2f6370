#!/usr/bin/env python3
"""Times starting on a large corpus, feeding a rank, and prepare_data.py. Prints JSON lines.

.venv/bin/python scripts/benchmark_data.py start feed
.venv/bin/python scripts/benchmark_data.py prepare --tokenizer FOLDER --text FILE
"""

import argparse
import contextlib
import itertools
import json
import os
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from launched_job import BIN, ROOT
from numpy.typing import NDArray

TINY = str(ROOT / "configs/tiny.json")
TURN_SECONDS = 1
CUTTINGS = {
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


def cold_and_warm_start(folder: Path, overrides: list[str]) -> Row:
    """The seconds from the launch to the record of step 1."""
    settings = ["data.sequence_length=1024", "train.global_batch=4", "train.micro_batch=1"]
    settings += ["train.steps=1", "train.eval_batches=1", *overrides]
    uncache(folder)
    seconds: Row = {}
    for cache in ("uncached_s", "cached_s"):
        with tempfile.TemporaryDirectory() as run:
            began = time.time()
            command = [str(BIN / "braid"), "train", TINY, *settings, f"output={run}"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            first = json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[0])
            seconds[cache] = round(first["time"] - began, 2)
    return seconds


def start(folder: Path, _: argparse.Namespace) -> Iterator[Row]:
    for documents, longest in itertools.product((10**7, 10**8), (1024, 20_000)):
        lengths = random_lengths(documents, longest)
        write_pair(folder / "data", lengths, is_sparse=True)
        for name, overrides in CUTTINGS.items():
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
    for length, (name, overrides) in itertools.product((1024, 8192), CUTTINGS.items()):
        settings = [f"data.train={folder / 'data'}", f"data.sequence_length={length}", *overrides]
        settings += [f"train.global_batch={2**19 // length}", "train.steps=200"]
        uncache(folder)
        row: Row = {"sequence_length": length, "cut": name}
        for cache in ("uncached_tokens_per_s", "cached_tokens_per_s"):
            printed = subprocess.check_output([BIN / "feed_rate", TINY, *settings])
            row[cache] = round(float(printed), -6)
        yield row


def by_turns(
    script: list[str], tokenizer: object, texts: list[str]
) -> tuple[float, dict[str, float]]:
    """The script's seconds, and those of a call of each batch method.

    They take turns on the machine, so that a change in its speed affects all alike.
    """
    seconds = 0.0
    calls: dict[str, list[float]] = {"encode_batch": [], "encode_batch_fast": []}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(script, stdout=quiet, stderr=quiet, process_group=0) as process:
        while True:
            began = time.perf_counter()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(TURN_SECONDS)
            seconds += time.perf_counter() - began
            if process.returncode is not None:
                break
            os.killpg(process.pid, signal.SIGSTOP)
            for name, times in calls.items():
                began = time.perf_counter()
                getattr(tokenizer, name)(texts, add_special_tokens=False)
                times.append(time.perf_counter() - began)
            os.killpg(process.pid, signal.SIGCONT)
    if process.returncode != 0:
        sys.exit(f"this failed: {' '.join(script)}")
    return seconds, {name: statistics.mean(times) for name, times in calls.items()}


def prepare(folder: Path, arguments: argparse.Namespace) -> Iterator[Row]:
    """Against the tokenizer on all cores, with its texts in memory and nothing written."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(arguments.tokenizer)
    text = arguments.text.read_text()
    turns = [text[at : at + 500] for at in range(0, len(text) - 500, 500)]
    fours = [turns[at : at + 4] for at in range(0, len(turns) - 4, 4)]
    roles = ["user", "assistant"] * 2
    chats = [
        [{"role": r, "content": t} for r, t in zip(roles, four, strict=True)] for four in fours
    ]
    kinds: dict[str, tuple[list[Row], list[str]]] = {
        "text": ([{"text": "".join(four)} for four in fours], ["".join(four) for four in fours]),
        "messages": (
            [{"messages": chat} for chat in chats],
            [str(tokenizer.apply_chat_template(chat, tokenize=False)) for chat in chats],
        ),
    }
    script = [sys.executable, str(ROOT / "scripts/prepare_data.py"), str(folder / "in.jsonl")]
    script += ["--tokenizer", arguments.tokenizer, "--output", str(folder / "out")]
    for (kind, (records, texts)), megabytes in itertools.product(kinds.items(), (20, 200)):
        repeats = megabytes * 10**6 // len(text)
        (folder / "in.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records) * repeats)
        seconds, alone = by_turns(script, tokenizer.backend_tokenizer, texts)
        row: Row = {"records": kind, "megabytes": megabytes, "seconds": round(seconds, 1)}
        yield row | {
            f"over_{name}": round(each * repeats / seconds, 2) for name, each in alone.items()
        }


def main() -> None:
    parts = {"start": start, "feed": feed, "prepare": prepare}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--tokenizer", help="for prepare: one with a chat template")
    parser.add_argument("--text", type=Path, help="for prepare: about a megabyte of prose")
    parser.add_argument("--folder", help="on the disk to measure; it needs 3 GB")
    arguments = parser.parse_args()
    if "prepare" in arguments.parts and not (arguments.tokenizer and arguments.text):
        parser.error("prepare needs --tokenizer and --text")
    if not (BIN / "feed_rate").exists():
        parser.error("build/bin/feed_rate is missing; scripts/test builds it")
    for part in arguments.parts:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            for row in parts[part](Path(folder), arguments):
                print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
