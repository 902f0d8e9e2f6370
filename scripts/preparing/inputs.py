"""Cuts the input files into chunks that can be tokenized apart."""

import glob
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import BadInput

RECORD_FIELDS = (
    *("text", "messages", "system", "tools", "prompt", "completion"),
    *("conversations", "instruction", "input", "output"),  # ShareGPT's and Alpaca's
)
CHUNK_CHARACTERS = 1 << 18
LONGEST_LINE = 1 << 28
PARQUET_ROWS = 256
PARQUET_BUFFER_BYTES = 1 << 20
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".arrow")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")

# Tokenizers split before a word's space whatever follows; failing that, they do at a line's start.
SAFE_CUTS = (re.compile(r".*\w(?= \w)", re.DOTALL), re.compile(r".*\S\n(?=\S)", re.DOTALL))
CONTEXT_CHARACTERS = 256


@dataclass
class Records:
    """Lines of JSON, or rows that are objects already."""

    path: Path
    unit: str
    first: int
    items: list[Any]

    def place(self, index: int) -> str:
        return f"{self.path}, {self.unit} {self.first + index}"


@dataclass
class Passage:
    """Part of a text file. `context` is what comes just before it, and is empty for the first."""

    context: str
    text: str
    is_last: bool


Chunk = Records | Passage


def find_files(names: Iterable[str]) -> list[Path]:
    files = []
    for name in names:
        matches = [name] if Path(name).exists() else sorted(glob.glob(name, recursive=True))
        if not matches:
            raise BadInput(f"there is no file '{name}' (paths are relative to {Path.cwd()})")
        for path in map(Path, matches):
            if path.is_dir():
                raise BadInput(f"'{path}' is a folder. Name its files, as in '{path / '*.jsonl'}'")
            files.append(path)
    return files


def read_chunks(
    path: Path, text_field: str | None, advance: Callable[[int], object]
) -> Iterator[Chunk]:
    """Recognises the file by its content. `advance` hears of the file's bytes as they are done."""
    try:
        with path.open("rb") as file:
            if file.peek(4).startswith(b"PAR1"):
                yield from read_parquet(path, text_field, advance)
                return
            done = 0
            for chunk in read_text_or_lines(path, file):
                yield chunk
                position = file.tell() if file.seekable() else 0
                advance(position - done)
                done = position
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadInput(f"{path} is cut short or damaged ({error}). Copy it again") from None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def read_text_or_lines(path: Path, file: io.BufferedReader) -> Iterator[Chunk]:
    content = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    # Bytes that are not UTF-8 are kept, so that a message can name their line.
    with io.TextIOWrapper(content, encoding="utf-8-sig", errors="surrogateescape") as text:
        head = text.read(CHUNK_CHARACTERS)
        if "\0" in head:
            raise BadInput(
                f"{path} is not UTF-8 text, JSON Lines or Parquet. If it is UTF-16, save it as "
                "UTF-8; if it is compressed with anything but gzip, unpack it"
            )
        if has_suffix(path, TABLE_SUFFIXES):
            raise BadInput(
                f"{path} is named as a table, but is not Parquet. Convert it to Parquet or JSON "
                "Lines; if it is a Git LFS pointer, run `git lfs pull`"
            )
        if head.lstrip().startswith("{"):
            head += text.readline(LONGEST_LINE)
        if is_json_lines(path, head):
            yield from read_lines(path, head, text)
        else:
            yield from read_passages(path, head, text)


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffixes)


def is_json_lines(path: Path, head: str) -> bool:
    first_line = head.lstrip().partition("\n")[0]
    if has_suffix(path, JSON_SUFFIXES):
        if first_line.startswith("[") or first_line.strip() == "{":
            raise BadInput(
                f"{path} is not JSON Lines, which has one object on each line. "
                "`jq -c '.[]'` makes that of a list, and `jq -c .` of indented objects"
            )
        return True
    try:
        return isinstance(json.loads(first_line), dict)
    except (ValueError, RecursionError):
        return False


def read_lines(path: Path, head: str, text: io.TextIOBase) -> Iterator[Records]:
    first = 1
    while head:
        if not head.endswith("\n"):
            head += text.readline(max(LONGEST_LINE - len(head.rpartition("\n")[2]) + 1, 0))
        lines = head.removesuffix("\n").split("\n")
        if len(lines[-1]) > LONGEST_LINE:
            raise BadInput(
                f"{path}, line {first + len(lines) - 1}: it has over {LONGEST_LINE:,} characters. "
                "Split that record, or give its text as a file of its own"
            )
        yield Records(path, "line", first, lines)
        first += len(lines)
        head = text.read(CHUNK_CHARACTERS)


def safe_cut(text: str, least: int) -> int | None:
    """The last place, after `least`, where the tokens before do not depend on the text after."""
    for pattern in SAFE_CUTS:
        if match := pattern.match(text, least):
            return match.end()
    return None


def read_passages(path: Path, head: str, text: io.TextIOBase) -> Iterator[Passage]:
    context, line = "", 1
    while True:
        following = text.read(CHUNK_CHARACTERS)
        cut = (safe_cut(head, len(head) // 2) if following else None) or len(head)
        passage = head[:cut]
        try:
            passage.encode()
        except UnicodeEncodeError as error:
            line += passage.count("\n", 0, error.start)
            raise BadInput(f"{path}, line {line}: it is not UTF-8. Save it as that") from None
        yield Passage(context, passage, is_last=not following)
        if not following:
            return
        line += passage.count("\n")
        context, head = passage[-CONTEXT_CHARACTERS:], head[cut:] + following


def plain_row(row: dict[str, object]) -> dict[str, object]:
    return {column: without_nulls(value) for column, value in row.items()}


def without_nulls(value: object) -> object:
    """Parquet gives every object all the keys that any row has there."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def read_parquet(
    path: Path, text_field: str | None, advance: Callable[[int], object]
) -> Iterator[Records]:
    try:
        import pyarrow.parquet  # type: ignore[import-untyped]
    except ModuleNotFoundError:
        raise BadInput(f"{path} is Parquet, which needs pyarrow: pip install pyarrow") from None
    try:
        with pyarrow.parquet.ParquetFile(
            path, buffer_size=PARQUET_BUFFER_BYTES, pre_buffer=False
        ) as file:
            names = file.schema_arrow.names
            wanted = [text_field] if text_field else RECORD_FIELDS
            # With none of them, all are read, so that a message can list what there is.
            columns = [name for name in names if name in wanted] or names
            bytes_in_a_row = path.stat().st_size / max(file.metadata.num_rows, 1)
            first = 1
            for batch in file.iter_batches(PARQUET_ROWS, columns=columns, use_threads=False):
                yield Records(path, "row", first, [plain_row(row) for row in batch.to_pylist()])
                advance(int(bytes_in_a_row * batch.num_rows))
                first += batch.num_rows
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise BadInput(f"{path} is cut short or damaged ({error}). Copy it again") from None
