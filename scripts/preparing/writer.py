"""Writes Megatron's indexed dataset (.bin and .idx) and its loss mask, in constant memory."""

import struct
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .encoding import Encoded
from .stats import Stats

INDEX_MAGIC = b"MMIDIDX\0\0"
TYPE_CODES = {"<u2": 8, "<i4": 4}
MAX_SEQUENCE_LENGTH = 2**31 - 1
BLOCK = 1 << 20


class PairWriter(ExitStack):
    """Writes .bin, .idx and perhaps .mask after `stem`. Each document is one sequence."""

    def __init__(self, stem: Path, dtype: np.dtype[Any], max_length: int | None) -> None:
        super().__init__()
        self.stem, self.dtype, self.max_length = stem, dtype, max_length
        self.bin, self.lengths = self.create(".bin"), self.create(".lengths")
        self.mask: BinaryIO | None = None
        self.tokens = self.documents = self.masked = 0
        self.longest = self.largest_token = 0
        self.open_length = self.open_largest = 0
        self.sample_place = slice(0)

    def create(self, suffix: str) -> BinaryIO:
        return self.enter_context(self.stem.with_suffix(suffix).open("w+b"))

    def add(self, part: Encoded) -> None:
        """A text file that turns out too long is counted in the part's stats."""
        tokens = np.frombuffer(part.tokens, np.uint32).astype(self.dtype)
        self.bin.write(tokens.data)
        self.add_mask(part)
        self.tokens += len(tokens)
        self.open_largest = max(self.open_largest, int(tokens.max(initial=0)))
        if part.is_open:
            self.open_length += len(tokens)
            return
        if len(part.lengths) == 1:
            self.close_document(self.open_length + part.lengths[0], part.stats)
        else:
            self.add_lengths(part.lengths)
        self.largest_token = max(self.largest_token, self.open_largest)
        self.open_length = self.open_largest = 0

    def add_mask(self, part: Encoded) -> None:
        if part.mask is None:
            if self.mask:
                write_ones(self.mask, len(part.tokens))
            return
        if self.mask is None:
            self.mask = self.create(".mask")
            write_ones(self.mask, self.tokens)
            ends = np.cumsum([0, *part.lengths])
            masked = int(ends.searchsorted(max(part.mask.find(0), 0), "right"))
            self.sample_place = slice(*(self.tokens + ends[masked - 1 : masked + 1]))
        self.mask.write(part.mask)
        self.masked += part.mask.count(0)

    def close_document(self, length: int, stats: Stats) -> None:
        if length <= (self.max_length or length):
            full, rest = divmod(length - 1, MAX_SEQUENCE_LENGTH)
            self.add_lengths([MAX_SEQUENCE_LENGTH] * full + [rest + 1])
            return
        self.tokens -= length
        self.open_largest = 0
        stats.note_too_long(length)
        for file, width in ((self.bin, self.dtype.itemsize), (self.mask, 1)):
            if file:
                file.truncate(file.seek(self.tokens * width))

    def sample(self) -> tuple[NDArray[Any], NDArray[np.uint8] | None]:
        """The first document that has a mask, or else the first of all."""
        self.bin.flush()
        tokens = np.memmap(self.bin, self.dtype, "r")[self.sample_place]
        if self.mask is None:
            return tokens, None
        self.mask.flush()
        return tokens, np.memmap(self.mask, np.uint8, "r")[self.sample_place]

    def add_lengths(self, lengths: list[int]) -> None:
        if lengths and not self.sample_place.stop:
            self.sample_place = slice(lengths[0])
        self.lengths.write(np.array(lengths, "<i4").data)
        self.documents += len(lengths)
        self.longest = max([self.longest, *lengths])

    def write_index(self) -> None:
        index = self.create(".idx")
        code = TYPE_CODES[self.dtype.str]
        index.write(INDEX_MAGIC + struct.pack("<QBQQ", 1, code, self.documents, self.documents + 1))
        self.lengths.seek(0)
        while block := self.lengths.read(BLOCK):
            index.write(block)
        self.lengths.seek(0)
        offset = 0
        while block := self.lengths.read(BLOCK):
            sizes = np.frombuffer(block, "<i4").astype("<i8") * self.dtype.itemsize
            index.write((offset + sizes.cumsum() - sizes).data)
            offset += int(sizes.sum())
        for first in range(0, self.documents + 1, BLOCK):
            index.write(np.arange(first, min(first + BLOCK, self.documents + 1), dtype="<i8").data)


def write_ones(file: BinaryIO, count: int) -> None:
    file.writelines(b"\1" * min(BLOCK, count - done) for done in range(0, count, BLOCK))
