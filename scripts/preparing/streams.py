"""Reads a file or a pipe as the bytes that it holds, compressed or not."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable
from typing import IO, cast

HEAD_BYTES = 512
BUFFER_BYTES = 1 << 16

Stream = IO[bytes]


class Peekable(io.RawIOBase):
    """A stream whose first bytes can be looked at before it is read. It counts what it gives."""

    def __init__(self, stream: Stream) -> None:
        self.stream, self.head, self.given = stream, stream.read(HEAD_BYTES), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        block = self.head[self.given : self.given + len(buffer)] or self.stream.read(len(buffer))
        buffer[: len(block)] = block
        self.given += len(block)
        return len(block)

    def buffered(self) -> io.BufferedReader:
        return io.BufferedReader(self, BUFFER_BYTES)


def by_arrow(codec: str) -> Callable[[Stream], object]:
    def decompress(stream: Stream) -> object:
        import pyarrow  # type: ignore[import-untyped]

        return pyarrow.CompressedInputStream(stream, codec)

    return decompress


# By their magic numbers. pzstd begins with a skippable frame.
DECOMPRESSORS: dict[bytes, Callable[[Stream], object]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": by_arrow("zstd"),
    rb"\x04\x22\x4d\x18": by_arrow("lz4"),
}
COMPRESSED_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd|lz4)$")


def decompressed(file: Peekable) -> Peekable:
    """The file itself if it is not compressed."""
    for magic, decompress in DECOMPRESSORS.items():
        if re.match(magic, file.head):
            return Peekable(cast(Stream, decompress(file.buffered())))
    return file
