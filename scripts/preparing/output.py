"""Writes the output to temporary files, and renames them into place once complete."""

import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import BadInput

# The index is taken away first and put back last, so that no reader finds a mix of old and new.
SUFFIXES = (".bin", ".mask", ".tokenizer", ".meta.json", ".idx")


def output_prefix(name: str, inputs: list[Path]) -> str:
    prefix = name.removesuffix(".bin").removesuffix(".idx")
    if Path(prefix).name in ("", "..") or prefix.endswith("/"):
        raise BadInput(f"--output: '{name}' is a folder. Add a name, as in '{Path(name, 'data')}'")
    sources = {path.resolve() for path in inputs}
    is_a_pair = Path(prefix + ".idx").exists() or Path(prefix + ".meta.json").exists()
    for path in (Path(prefix + suffix) for suffix in SUFFIXES):
        if path.resolve() in sources or (path.exists() and not is_a_pair):
            raise BadInput(
                f"--output: '{path}' is no pair's file, and would be lost. Choose another"
            )
    return prefix


@contextmanager
def staged(prefix: str) -> Iterator[Path]:
    """Yields a temporary prefix. On success its files replace those of `prefix`."""
    parent = Path(prefix).parent
    try:
        parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".preparing-", dir=parent)
    except OSError as error:
        raise BadInput(f"cannot write the output in '{parent}': {error.strerror}") from None
    with scratch as folder:
        yield Path(folder, "new")
        for path in Path(folder).rglob("*"):
            flush_to_disk(path)
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            swap_in(Path(folder), prefix)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        flush_to_disk(parent)


def swap_in(folder: Path, prefix: str) -> None:
    for suffix in reversed(SUFFIXES):
        if os.path.lexists(prefix + suffix):
            os.rename(prefix + suffix, folder / f"old{suffix}")
    for suffix in SUFFIXES:
        if (folder / f"new{suffix}").exists():
            os.rename(folder / f"new{suffix}", prefix + suffix)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
