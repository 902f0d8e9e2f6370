"""Recognises an input file by its content, and cuts it into chunks."""

import codecs
import io
import lzma
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from . import chunks
from .arrow_files import is_table, read_table
from .chunks import Chunk
from .errors import BadInput
from .json_files import looks_like_json, read_json
from .streams import COMPRESSED_SUFFIX, Peekable, decompressed
from .text_files import read_passages

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".parquet", ".arrow", ".feather")
TOKEN_SUFFIXES = (".bin", ".npy", ".ds", ".idx")
ENCODINGS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}
# What is not read, by its first bytes.
OTHER_FORMATS = {
    rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ]": "an archive or a workbook. Unpack it",
    rb"%PDF-": "a PDF. Extract its text",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}
CONTROL_CHARACTERS = re.compile(r"[\x01-\x06\x0e-\x19\x1c-\x1f]")
MAX_CONTROL_FRACTION = 0.05
SAMPLED_CHARACTERS = 1 << 12


def read_chunks(path: Path, text_field: str | None) -> Iterator[tuple[Chunk, int]]:
    """Yields each chunk with the number of bytes read so far."""
    try:
        with path.open("rb") as file:
            stored = Peekable(file)
            content = decompressed(stored)
            if not is_table(content.head):
                yield from ((chunk, stored.given) for chunk in read_characters(path, content))
            elif content is stored and file.seekable():
                yield from read_table(path, file, text_field, path.stat().st_size)
            else:  # a table's index is at its end
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(content, copy)
                    yield from read_table(path, copy, text_field, stored.given)
    except (EOFError, OSError, UnicodeError, lzma.LZMAError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno:
            raise BadInput(f"cannot read {path}: {error.strerror}") from None
        raise BadInput(f"{path} is cut short or damaged ({error}). Copy it again") from None


def read_characters(path: Path, content: Peekable) -> Iterator[Chunk]:
    suffix = Path(COMPRESSED_SUFFIX.sub("", path.name.lower())).suffix
    check_format(path, suffix, content.head)
    marked = (name for marks, name in ENCODINGS.items() if content.head.startswith(marks))
    # Bytes that are not UTF-8 are kept, so that a message can name their line.
    text = io.TextIOWrapper(content.buffered(), next(marked, "utf-8-sig"), "surrogateescape")
    head = text.read(chunks.CHUNK_CHARACTERS)
    if suffix in TOKEN_SUFFIXES or is_binary(head):
        raise BadInput(
            f"{path} is binary, and not text, JSON, Parquet or Arrow. Bare token ids need no "
            'preparing: give them in the config as {"path": ..., "format": "uint16"}, or "uint32". '
            "If it is text in UTF-16, or with NUL bytes, save it as UTF-8 without them"
        )
    if suffix in JSON_SUFFIXES or looks_like_json(head):
        return read_json(path, head, text)
    return read_passages(path, head, text)


def check_format(path: Path, suffix: str, head: bytes) -> None:
    for magic, what in OTHER_FORMATS.items():
        if re.match(magic, head):
            raise BadInput(f"{path} is {what}")
    if suffix in TABLE_SUFFIXES:
        raise BadInput(f"{path} is named as a table, but is not Parquet or Arrow. Copy it again")
    if suffix in (".csv", ".tsv"):
        raise BadInput(
            f"{path} is named as a table, and CSV and TSV are not read. Convert it to JSON Lines "
            'or Parquet, as pandas does with to_json(..., orient="records", lines=True)'
        )


def is_binary(head: str) -> bool:
    sample = head[:SAMPLED_CHARACTERS]
    controls = len(CONTROL_CHARACTERS.findall(sample))
    return "\0" in head or controls > max(MAX_CONTROL_FRACTION * len(sample), 2)
