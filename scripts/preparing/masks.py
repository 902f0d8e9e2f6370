"""Maps character spans to token spans, for the loss mask.

Asking the tokenizer for offsets makes it a fifth slower. Most tokenizers' tokens spell the text
byte for byte, and where a record's do, their lengths give the offsets.
"""

import bisect
import functools
import itertools
from array import array
from typing import NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers.decoders import ByteLevel

from .chat import Span

# Byte-level tokenizers spell a visible byte as itself, and the others in order from U+0100.
INVISIBLE_BYTES = (*range(0x21), *range(0x7F, 0xA1), 0xAD)
BYTES_OF_CHARACTERS = dict(enumerate(INVISIBLE_BYTES, 0x100))
FALLBACK_BYTES = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}
FAILURES_ALLOWED = 32
FAILING_SHARE = 0.2

Numbers = NDArray[np.int64]


class Tokenized(NamedTuple):
    text: str
    ids: "array[int]"
    spans: list[Span]  # of characters


def byte_level_bytes(token: str) -> bytes:
    return token.translate(BYTES_OF_CHARACTERS).encode("latin-1", "replace")


def sentencepiece_bytes(token: str) -> bytes:
    return FALLBACK_BYTES.get(token) or token.replace("\u2581", " ").encode()


class SpanAligner:
    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self.backend = backend
        self.tries = self.failures = 0

    @property
    def often_fails(self) -> bool:
        """If so, it is cheaper to ask for offsets at once than to tokenize twice."""
        return self.failures > FAILURES_ALLOWED + self.tries * FAILING_SHARE

    @functools.cached_property
    def spellings(self) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
        """By id: the number of a token's bytes, and the first of them."""
        is_byte_level = isinstance(self.backend.decoder, ByteLevel)
        spell = byte_level_bytes if is_byte_level else sentencepiece_bytes
        spelled = {number: spell(token) for token, number in self.backend.get_vocab().items()}
        added = self.backend.get_added_tokens_decoder()
        spelled |= {number: token.content.encode() for number, token in added.items()}
        in_order = [spelled.get(number) or b"\0" for number in range(max(spelled) + 1)]
        first_bytes = np.fromiter((spelling[0] for spelling in in_order), np.uint8)
        return np.fromiter(map(len, in_order), np.int32), first_bytes

    def locate(self, records: list[Tokenized]) -> list[list[Span] | None]:
        """For each span, the tokens of which any part lies in it.

        None for a record unless its tokens add up to its length, and each begins with the byte
        that the text has there.
        """
        if not any(record.spans for record in records):
            return [[] for _ in records]
        lengths, first_bytes = self.spellings
        tokens = np.frombuffer(b"".join([record.ids for record in records]), np.uint32)
        offsets = np.concatenate([[0], lengths.take(tokens).cumsum(dtype=np.int64)])
        firsts = np.cumsum([0, *(len(record.ids) for record in records)])
        data = [record.text.encode() for record in records]
        failed = misaligned(data, first_bytes.take(tokens), offsets, firsts)
        self.tries, self.failures = self.tries + len(records), self.failures + len(failed)
        edges = [
            base + edge
            for record, text, base in zip(records, data, offsets[firsts].tolist(), strict=False)
            for start, end in in_bytes(record, len(text))
            for edge in (start, end - 1)
        ]
        found = iter(offsets.searchsorted(edges, "right").tolist())
        located = [
            [(next(found) - 1 - first, next(found) - first) for _ in record.spans]
            for record, first in zip(records, firsts.tolist(), strict=False)
        ]
        return [None if number in failed else spans for number, spans in enumerate(located)]


def misaligned(
    texts: list[bytes], first_bytes: NDArray[np.uint8], offsets: Numbers, firsts: Numbers
) -> set[int]:
    """The texts that their tokens do not spell. `firsts` has each text's first token."""
    sizes = np.diff(offsets[firsts]).tolist()
    failed = {number for number, text in enumerate(texts) if len(text) != sizes[number]}
    aligned = [bytes(sizes[n]) if n in failed else text for n, text in enumerate(texts)]
    wrong = np.frombuffer(b"".join(aligned), np.uint8).take(offsets[:-1]) != first_bytes
    return failed.union((firsts.searchsorted(np.flatnonzero(wrong), "right") - 1).tolist())


def in_bytes(record: Tokenized, size: int) -> list[Span]:
    if size == len(record.text):
        return record.spans
    edges = [0, *itertools.chain.from_iterable(record.spans)]
    sizes = (len(record.text[start:end].encode()) for start, end in itertools.pairwise(edges))
    converted = list(itertools.accumulate(sizes))
    return list(zip(converted[::2], converted[1::2], strict=True))


def by_offsets(encoding: tokenizers.Encoding, spans: list[Span]) -> list[Span]:
    """As `SpanAligner.locate`, for any tokenizer."""
    tokens, found = range(len(encoding)), []

    def characters(token: int) -> Span:
        return encoding.token_to_chars(token) or (0, 0)

    for start, end in spans:
        first = bisect.bisect_right(tokens, start, key=lambda token: characters(token)[1])
        last = bisect.bisect_left(tokens, end, first, key=lambda token: characters(token)[0])
        found.append((first, last))
    return found
