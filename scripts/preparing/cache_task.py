"""Prepares the raw data of one entry of a config, for `braid`'s cache."""

import os
from pathlib import Path

from .pipeline import prepare
from .protocol import Reply, Requests, die_with_parent
from .settings import Settings


def run(requests: Requests, reply: Reply) -> None:
    """Takes {"files", "prefix", "settings"}, and reports its progress until it has {"summary"}."""
    die_with_parent()
    request = next(requests)
    given = request["settings"]
    settings = Settings(
        **given | {"special_tokens": tuple(given["special_tokens"])}, in_config=True
    )
    summary = prepare(
        [Path(os.fsdecode(bytes(name))) for name in request["files"]],
        request["prefix"],
        settings,
        len(os.sched_getaffinity(0)),
        lambda done, total: reply({"done": done, "total": total}),
    )
    reply({"summary": summary})
