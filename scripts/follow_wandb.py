#!/usr/bin/env python3
"""Follows a run folder's metrics.jsonl into Weights & Biases, until the run ends.

It stays one W&B run when the job or this script is restarted. W&B's own variables apply, such as
WANDB_API_KEY and WANDB_MODE=offline.
"""

import argparse
import hashlib
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from preparing.terminal import ArgumentParser, printable, write_output

try:
    import wandb
except ModuleNotFoundError:
    sys.exit("This needs Weights & Biases: pip install wandb")

POLL_SECONDS = 0.5

Record = dict[str, Any]


def whole_lines(file: BinaryIO) -> Iterator[bytes]:
    """The complete lines so far. A partial one is left for the next call."""
    while (line := file.readline()).endswith(b"\n"):
        yield line
    file.seek(-len(line), 1)


def parse(line: bytes) -> Record:
    """Empty for the half line that a killed job may leave."""
    try:
        return dict(json.loads(line))
    except ValueError:
        return {}


def row_of(record: Record) -> Record:
    curve = f"-{record['curve']}" if "curve" in record else ""
    prefix = "" if record["event"] == "step" else record["event"] + curve + "/"
    prefix += record["set"] + "/" if "set" in record else ""
    fields = {key: value for key, value in record.items() if key not in ("event", "step", "time")}
    numbers_and_text = {key: value for key, value in fields.items() if value is not None}
    return {"step": record["step"]} | {prefix + k: v for k, v in numbers_and_text.items()}


class Follower:
    def __init__(self, folder: Path, first_line: bytes, project: str, entity: str | None) -> None:
        # The first record has its time, so it tells this run from any other, and never changes.
        run_id = hashlib.sha256(first_line).hexdigest()[:16]
        self.run = wandb.init(
            id=run_id,
            resume="allow",
            project=project,
            entity=entity,
            name=folder.resolve().name,
            dir=folder,
            config=json.loads((folder / "config.json").read_bytes()),
            # The machine that this runs on need not be one of the job's.
            settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True, console="off"),
        )
        # W&B's own step may only rise, so it counts lines; a restarted job repeats some steps.
        self.run.define_metric("*", step_metric="step")
        self.bookmark = folder / "wandb" / f"{run_id}.lines"
        self.lines_sent = int(self.bookmark.read_text()) if self.bookmark.exists() else 0
        self.lines_read = 0
        self.has_ended = False

    def send(self, file: BinaryIO) -> None:
        for line in whole_lines(file):
            record = parse(line)
            self.lines_read += 1
            may_restart = record.get("reason") in ("crash", "hang")
            self.has_ended = record.get("event") == "end" and not may_restart
            if record and self.lines_read > self.lines_sent:
                self.run.log(row_of(record), step=self.lines_read, commit=True)

    def finish(self) -> None:
        self.run.finish()
        # Only now, so that nothing is lost. W&B drops the lines that it is then sent again.
        self.bookmark.parent.mkdir(exist_ok=True)
        self.bookmark.write_text(str(max(self.lines_read, self.lines_sent)))


def first_line_of(path: Path) -> bytes:
    if not path.exists():
        return b""
    with path.open("rb") as file:
        return next(whole_lines(file), b"")


def follow(arguments: argparse.Namespace, stop: threading.Event) -> None:
    path = arguments.folder / "metrics.jsonl"
    if not first_line_of(path):
        if arguments.once:
            sys.exit(printable(f"{path} has no records; give the `output` folder of a run"))
        write_output(printable(f"waiting for {path}") + "\n")
    while not (first_line := first_line_of(path)):
        if stop.wait(POLL_SECONDS):
            return
    with path.open("rb") as file:
        follower = Follower(arguments.folder, first_line, arguments.project, arguments.entity)
        write_output(printable(f"following {path} as run {follower.run.id}") + "\n")
        follower.send(file)
        # A job with another config moves the file away and starts another.
        while not (arguments.once or follower.has_ended or first_line_of(path) != first_line):
            if stop.wait(POLL_SECONDS):
                break
            follower.send(file)
        follower.finish()


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the run's `output`")
    parser.add_argument("--project", default=os.environ.get("WANDB_PROJECT", "braid"))
    parser.add_argument("--entity")
    parser.add_argument("--once", action="store_true", help="send what is there, and exit")
    arguments = parser.parse_args()
    if arguments.folder.is_file():
        parser.error(f"{arguments.folder} is a file; give the run's folder")
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    try:
        follow(arguments, stop)
    except (wandb.Error, OSError) as error:
        sys.exit(printable(f"follow_wandb.py: {error}"))


if __name__ == "__main__":
    main()
