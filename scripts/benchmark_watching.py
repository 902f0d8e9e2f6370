#!/usr/bin/env python3
"""Measures what the detector, the hash checks and a client polling at 10 Hz cost together.

A job with them and one without take turns on the machine, a fraction of a second each, so that both
meet the same changes in its speed. Each round starts a new pair.
"""

import argparse
import itertools
import json
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from launched_job import BIN, authorization, read_events

POLL_SECONDS = 0.1
POLLS_PER_TURN = 2
WARM_UP_STEPS = 5
ROUTES = (b"/status", b"/straggler", b"/metrics")
HEADERS = "".join(f"{name}: {value}\r\n" for name, value in authorization().items()).encode()
UNWATCHED = ["health.straggler.enabled=false", "health.hash_check_every=0", "monitor.port=null"]


class Job:
    """It runs only during take_turn()."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self.folder = folder
        self.launcher = subprocess.Popen([*command, f"output={folder}"], stdout=subprocess.DEVNULL)
        self.turns: list[tuple[float, float]] = []
        self.routes = itertools.cycle(ROUTES)
        while len(self.step_ends()) < WARM_UP_STEPS:
            self.check_alive()
            time.sleep(POLL_SECONDS)
        pid = self.launcher.pid
        self.ranks = [int(p) for p in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        self.send(signal.SIGSTOP)
        url = folder / "monitor.url"
        self.port = urlsplit(url.read_text()).port if url.exists() else None

    def check_alive(self) -> None:
        if self.launcher.poll() is not None:
            sys.exit(self.launcher.returncode)

    def send(self, number: signal.Signals) -> None:
        for rank in self.ranks:
            os.kill(rank, number)

    def poll(self) -> None:
        if self.port is None:
            return
        with socket.create_connection(("127.0.0.1", self.port)) as client:
            client.sendall(b"GET %b HTTP/1.0\r\n%b\r\n" % (next(self.routes), HEADERS))
            if not client.makefile("rb").read().startswith(b"HTTP/1.1 200"):
                sys.exit("the monitor refused a request")

    def take_turn(self) -> None:
        self.check_alive()
        began = time.time()
        self.send(signal.SIGCONT)
        for poll in range(1, POLLS_PER_TURN + 1):
            self.poll()
            time.sleep(max(began + poll * POLL_SECONDS - time.time(), 0))
        self.send(signal.SIGSTOP)
        self.turns.append((began, time.time()))

    def step_ends(self) -> list[float]:
        return [step["time"] for step in read_events(self.folder, "step")]

    def timed_step_ends(self) -> list[float]:
        return [end for end in self.step_ends() if self.turns and end > self.turns[0][0]]

    def seconds_per_step(self) -> float:
        ends = self.timed_step_ends()
        running = sum(max(min(end, ends[-1]) - max(begin, ends[0]), 0) for begin, end in self.turns)
        return running / (len(ends) - 1)

    def close(self) -> None:
        self.launcher.kill()
        self.launcher.wait()


def measure_round(commands: list[list[str]], steps: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text")
        text.write_bytes(random.Random(0).randbytes(1 << 22))
        data = json.dumps({"path": str(text), "format": "bytes"})
        jobs: list[Job] = []
        try:
            for number, command in enumerate(commands):
                jobs.append(Job([*command, f"data.train={data}"], Path(folder, str(number))))
            while min(len(job.timed_step_ends()) for job in jobs) <= steps:
                for job in jobs + jobs[::-1]:
                    job.take_turn()
            return [job.seconds_per_step() for job in jobs]
        finally:
            for job in jobs:
                job.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--steps", type=int, default=100, help="in a round; a hash check takes 100")

    arguments = parser.parse_args()
    if arguments.rounds < 2:
        parser.error("an error bar needs --rounds 2 or more")
    launcher = [str(BIN / "braidrun"), f"--nproc-per-node={arguments.ranks}"]
    endless = ["train.steps=1e9", "train.eval_every=0", "monitor.port=0", *arguments.overrides]
    watched = [*launcher, "braid", "train", arguments.config, *endless]

    costs = []
    for number in range(arguments.rounds):
        order = 1 if number % 2 == 0 else -1  # which of the two starts first
        times = measure_round([watched, watched + UNWATCHED][::order], arguments.steps)[::order]
        costs.append(100 * (1 - times[1] / times[0]))
        print(f"{1e3 * times[0]:.2f} ms a step watched, {1e3 * times[1]:.2f} not", file=sys.stderr)
    result = {
        "config": arguments.config,
        "ranks": arguments.ranks,
        "cost_percent": round(statistics.mean(costs), 2),
        "standard_error": round(statistics.stdev(costs) / len(costs) ** 0.5, 2),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
