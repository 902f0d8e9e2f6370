"""The main loop: reads chunks, tokenizes them in a process pool, and writes them in order."""

import functools
import gc
import hashlib
import json
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from pathlib import Path

from .chunks import Chunk
from .encoding import Encoded, Encoder
from .errors import BadInput
from .inputs import read_chunks
from .output import staged
from .pair_encoding import PairEncoder
from .paths import distinct_files
from .protocol import die_with_parent
from .saved_tokenizer import save_tokenizer
from .settings import Settings
from .stats import Stats
from .summary import dropped, summary
from .tokenizer_options import adopt_chatml
from .writer import PairWriter

CHUNKS_PER_WORKER = 3


@functools.cache
def encoder_for(settings: Settings) -> Encoder:
    """Called before the workers are forked, so that they inherit the tokenizer."""
    return PairEncoder(settings) if settings.pairs else Encoder(settings)


def encode(settings: Settings, chunk: Chunk) -> Encoded:
    return encoder_for(settings).encode(chunk)


def init_worker() -> None:
    die_with_parent()
    gc.freeze()  # or each collection would copy the pages that the workers share
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # there is a process for each core
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def encode_in_order(
    chunks: Iterable[Chunk], settings: Settings, workers: int
) -> Generator[Encoded]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), init_worker)
    try:
        pool.submit(int).result()  # forks them all, before a reader has threads or open files
        pending: deque[Future[Encoded]] = deque()
        for chunk in chunks:
            pending.append(pool.submit(encode, settings, chunk))
            if len(pending) >= CHUNKS_PER_WORKER * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        raise OSError("a worker was killed. If memory ran out, lower --workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


def read_all(
    sizes: dict[Path, int], text_field: str | None, progress: Callable[[int, int], None]
) -> Generator[Chunk]:
    done, total = 0, sum(sizes.values())
    for path, size in sizes.items():
        for chunk, position in read_chunks(path, text_field):
            yield chunk
            progress(done + min(position, size), total)
        done += size
    progress(done, total)


def write_sidecars(stem: Path, writer: PairWriter, encoder: Encoder, stats: Stats) -> None:
    tokenizer, settings = encoder.tokenizer, encoder.settings
    if stats.conversations and not tokenizer.templates:
        adopt_chatml(tokenizer, settings)
    end = encoder.end_of_text if settings.end_of_text else tokenizer.special_id("eos_token")
    save_tokenizer(tokenizer, stem.with_suffix(".tokenizer"), end)
    digest = hashlib.sha256(json.dumps(sorted(encoder.vocabulary.items())).encode()).hexdigest()
    learned = encoder.backend.get_vocab_size(with_added_tokens=False)
    note = {
        "format": "braid-data",
        "version": 1,
        "documents": writer.documents,
        "tokens": writer.tokens,
        "mask": writer.mask is not None,
        "least_vocab": max(learned, writer.largest_token + 1),
        "stop_tokens": [token for token, _ in stats.stop_tokens.most_common()],
        "tokenizer": {"name": settings.tokenizer_name, "size": encoder.size, "digest": digest},
    }
    if settings.pairs:  # which a reader of version 1 would take for conversations
        note |= {"version": 2, "pairs": True}
    stem.with_suffix(".meta.json").write_text(json.dumps(note, indent=2) + "\n")


def prepare(
    files: list[Path],
    prefix: str,
    settings: Settings,
    workers: int,
    progress: Callable[[int, int], None],
) -> str:
    """Returns the summary. `progress` gets the bytes done and the total."""
    sizes, repeats = distinct_files(files)
    encoder_for.cache_clear()
    encoder = encoder_for(settings)
    stats = Stats()
    with (
        staged(prefix) as stem,
        PairWriter(stem, encoder.dtype, settings.max_length) as writer,
        closing(read_all(sizes, settings.text_field, progress)) as chunks,
        closing(encode_in_order(chunks, settings, workers)) as parts,
    ):
        for part in parts:
            writer.add(part)
            stats.add(part.stats)
        if writer.documents == 0:
            reasons = dropped(stats, settings) or [f"{files[0]} has no records"]
            purpose = "train on" if settings.in_config else "write"
            raise BadInput(f"there is nothing to {purpose}: {'; '.join(reasons)}")
        writer.write_index()
        write_sidecars(stem, writer, encoder, stats)
        return summary(prefix, encoder, writer, stats, repeats)
