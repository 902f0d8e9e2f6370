#!/usr/bin/env python3
"""Times `braid serve` under clients that each sample one text after another, and prints JSON lines.

Other flags go to the server.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from served import Served

PROMPT_LENGTHS = (8, 24)


def sample_until(server: Served, deadline: float, fields: dict[str, float], client: int) -> int:
    """Returns how many tokens it got."""
    draws = random.Random(client)
    vocab = server.answer("/v1/models")["data"][0]["vocab"]
    tokens = 0
    while time.monotonic() < deadline:
        prompt = draws.choices(range(vocab), k=draws.randint(*PROMPT_LENGTHS))
        seeded = {"seed": draws.getrandbits(32), **fields}
        replies = (
            server.stream(prompt, **seeded)
            if fields["stream"]
            else [server.complete(prompt, **seeded)]
        )
        tokens += sum(len(reply["choices"][0]["token_ids"]) for reply in replies)
    return tokens


def tokens_per_second(
    server: Served, clients: int, seconds: float, fields: dict[str, float]
) -> float:
    start = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        tokens = sum(
            pool.map(partial(sample_until, server, start + seconds, fields), range(clients))
        )
    return tokens / (time.monotonic() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("source", type=Path, help="a run, checkpoint or Hugging Face folder")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--stream", action="store_true", help="as server-sent events")
    parser.add_argument("--seconds", type=float, default=10, help="of each round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments, flags = parser.parse_known_args()
    fields = {name: getattr(arguments, name) for name in ("max_tokens", "top_p", "stream")}
    rates: dict[int, list[float]] = {clients: [] for clients in arguments.clients}
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Served(arguments.source, Path(folder, "log"), *flags)) as server,
    ):
        server.complete([0], max_tokens=2)
        for _ in range(arguments.rounds):  # in turns, since a machine's speed drifts
            for clients, found in rates.items():
                found.append(tokens_per_second(server, clients, arguments.seconds, fields))
    first = statistics.median(rates[arguments.clients[0]])
    for clients, found in rates.items():
        median = statistics.median(found)
        figures = {"tokens_per_s": round(median, 1), "over_first": round(median / first, 2)}
        print(json.dumps({"clients": clients, **figures, "rounds": [round(r) for r in found]}))


if __name__ == "__main__":
    main()
