"""Finds the tokens that lie in spans of a text.

Asking the tokenizer for offsets makes it a fifth slower. Most tokenizers' tokens spell the text
byte for byte, and where a record's do, their lengths give the offsets.
"""

import bisect
import functools
from array import array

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


def byte_level_bytes(token: str) -> bytes:
    return token.translate(BYTES_OF_CHARACTERS).encode("latin-1", "replace")


def sentencepiece_bytes(token: str) -> bytes:
    return FALLBACK_BYTES.get(token) or token.replace("\u2581", " ").encode()


class Locator:
    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self.backend = backend
        self.tries = self.failures = 0

    @property
    def often_fails(self) -> bool:
        """Then it is cheaper to ask for offsets at once than to tokenize twice."""
        return self.failures > FAILURES_ALLOWED + self.tries * FAILING_SHARE

    @functools.cached_property
    def spellings(self) -> NDArray[np.object_]:
        spell = (
            byte_level_bytes if isinstance(self.backend.decoder, ByteLevel) else sentencepiece_bytes
        )
        vocabulary = self.backend.get_vocab()
        spellings = np.full(max(vocabulary.values()) + 1, b"", object)
        spellings[list(vocabulary.values())] = [spell(token) for token in vocabulary]
        for number, token in self.backend.get_added_tokens_decoder().items():
            spellings[number] = token.content.encode()
        return spellings

    @functools.cached_property
    def lengths(self) -> NDArray[np.int64]:
        return np.fromiter(map(len, self.spellings), np.int64)

    def by_spelling(self, text: str, ids: "array[int]", spans: list[Span]) -> list[Span] | None:
        """For each span, the tokens of which any part lies in it. None if they spell another text."""
        numbers, data = np.frombuffer(ids, np.uint32), text.encode()
        self.tries += 1
        if b"".join(self.spellings.take(numbers).tolist()) != data:
            self.failures += 1
            return None
        spans = spans if len(data) == len(text) else in_bytes(text, spans)
        edges = [edge for start, end in spans for edge in (start, end - 1)]
        found = self.lengths.take(numbers).cumsum().searchsorted(edges, "right").tolist()
        return [(found[at], found[at + 1] + 1) for at in range(0, len(found), 2)]


def in_bytes(text: str, spans: list[Span]) -> list[Span]:
    converted, characters, size = [], 0, 0
    for start, end in spans:
        first = size + len(text[characters:start].encode())
        characters, size = end, first + len(text[start:end].encode())
        converted.append((first, size))
    return converted


def by_offsets(encoding: tokenizers.Encoding, spans: list[Span]) -> list[Span]:
    """As `Locator.by_spelling`, for any tokenizer."""
    tokens, found = range(len(encoding)), []

    def characters(token: int) -> Span:
        return encoding.token_to_chars(token) or (0, 0)

    for start, end in spans:
        first = bisect.bisect_right(tokens, start, key=lambda token: characters(token)[1])
        last = bisect.bisect_left(tokens, end, first, key=lambda token: characters(token)[0])
        found.append((first, last))
    return found
