"""Reads Parquet and Arrow files in batches. Rows become Python objects in the workers.

pyarrow is imported only when such a file is met: it takes time to load, and starts threads.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from . import chunks
from .chunks import Item, Records
from .errors import BadInput
from .messages import is_list_of_parts
from .record_formats import KNOWN_FIELDS

if TYPE_CHECKING:
    import pyarrow  # type: ignore[import-untyped]

PARQUET, ARROW_FILE, ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
MAX_PARQUET_ROWS = 512
PARQUET_BUFFER_BYTES = 1 << 20

Batches = Iterator[tuple["pyarrow.RecordBatch", float]]  # each with the share of the file done
Convert = Callable[[Any], Any]


@dataclass
class Rows(Records):
    stream: bytes  # a pickled slice would take its whole batch along
    other_columns: list[str]

    def items(self) -> Iterator[tuple[int, Item]]:
        import pyarrow

        table = pyarrow.ipc.open_stream(self.stream).read_all()
        columns = {field.name: converter(field) for field in table.schema}
        try:
            for number, row in enumerate(table.to_pylist(), self.first):
                yield number, {name: convert(row[name]) for name, convert in columns.items()}
        except (ValueError, OverflowError, RecursionError) as error:
            raise BadInput(f"{self.place(self.first)} or soon after is damaged ({error})") from None

    def place(self, number: int) -> str:
        return f"{self.path}, row {number}"

    def unread_fields(self) -> list[str]:
        return self.other_columns


def is_table(head: bytes) -> bool:
    return head.startswith((PARQUET, ARROW_FILE, ARROW_STREAM))


def read_table(
    path: Path, file: IO[bytes], text_field: str | None, size: int
) -> Iterator[tuple[Rows, int]]:
    """Yields each chunk with the progress so far, out of `size`."""
    import pyarrow

    file.seek(0)
    read = read_parquet if file.read(len(PARQUET)) == PARQUET else read_arrow
    try:
        names, batches = read(file, text_field)
        first = 1
        for batch, done in batches:
            others = [name for name in names if name not in batch.schema.names]
            for piece in slices(batch):
                yield Rows(path, first, serialized(piece), others), int(size * done)
                first += piece.num_rows
    except pyarrow.ArrowException as error:
        raise OSError(str(error)) from None


def wanted_columns(names: list[str], text_field: str | None) -> list[str]:
    """If no column is known, all are read, so that the error can list them.

    So they are for preference pairs without a "prompt", which any of them may be.
    """
    if text_field:
        return [text_field] if text_field in names else names
    if {"chosen", "prompt"}.intersection(name.strip().lower() for name in names) == {"chosen"}:
        return names
    return [name for name in names if name.strip().lower() in KNOWN_FIELDS] or names


def read_parquet(file: IO[bytes], text_field: str | None) -> tuple[list[str], Batches]:
    from pyarrow.parquet import ParquetFile  # type: ignore[import-untyped]

    table = ParquetFile(file, buffer_size=PARQUET_BUFFER_BYTES, pre_buffer=False)
    names, groups = table.schema_arrow.names, table.num_row_groups

    def batches() -> Batches:
        done, columns = 0, wanted_columns(names, text_field)
        for number in range(groups):
            group = table.metadata.row_group(number)
            rows = chunks.CHUNK_CHARACTERS * group.num_rows // max(group.total_byte_size, 1)
            rows = min(max(rows, 1), MAX_PARQUET_ROWS)
            for batch in table.iter_batches(rows, [number], columns, use_threads=False):
                done += batch.num_rows
                yield batch, done / table.metadata.num_rows

    return names, batches()


def read_arrow(file: IO[bytes], text_field: str | None) -> tuple[list[str], Batches]:
    from pyarrow import ipc

    size = file.seek(0, 2)
    file.seek(0)
    is_stream = file.read(len(ARROW_STREAM)) == ARROW_STREAM
    file.seek(0)
    reader = ipc.open_stream(file) if is_stream else ipc.open_file(file)
    stored = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
    columns = wanted_columns(reader.schema.names, text_field)
    return reader.schema.names, ((batch.select(columns), file.tell() / size) for batch in stored)


def slices(batch: "pyarrow.RecordBatch") -> Iterator["pyarrow.RecordBatch"]:
    batch.validate(full=True)  # a damaged offset would crash the reader
    rows = max(chunks.CHUNK_CHARACTERS * batch.num_rows // max(batch.nbytes, 1), 1)
    rows = batch.num_rows if batch.nbytes < 2 * chunks.CHUNK_CHARACTERS else rows
    return (batch.slice(start, rows) for start in range(0, batch.num_rows, rows or 1))


def serialized(batch: "pyarrow.RecordBatch") -> bytes:
    import pyarrow

    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue().to_pybytes())


def converter(field: "pyarrow.Field") -> Convert:
    """Makes a value what it was before Arrow: a struct has every key that any row has there."""
    import pyarrow

    kind = field.type
    if isinstance(kind, pyarrow.JsonType):
        return (
            content_of_json if field.name == "content" else lambda text: text and json.loads(text)
        )
    if pyarrow.types.is_struct(kind):
        members = {member.name: converter(member) for member in kind}
        return lambda struct: (
            struct and {key: members[key](item) for key, item in struct.items() if item is not None}
        )
    if pyarrow.types.is_map(kind):
        of_value = converter(kind.item_field)
        return lambda pairs: None if pairs is None else {key: of_value(item) for key, item in pairs}
    if hasattr(kind, "value_field"):
        of_item = converter(kind.value_field)
        return lambda items: items and [of_item(item) for item in items]
    return lambda value: value


def content_of_json(text: str | None) -> object:
    """`datasets` stores a text that is valid JSON as it is, so only parts and strings decode."""
    value = text and json.loads(text)
    return value if value is None or isinstance(value, str) or is_list_of_parts(value) else text
