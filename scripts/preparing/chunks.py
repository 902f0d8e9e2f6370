"""The units of work for the workers: parts of an input file that tokenize independently."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CHUNK_CHARACTERS = 1 << 18
LONGEST_RECORD = 1 << 28

Item = str | dict[str, Any]  # a record's JSON, or a row


@dataclass
class Records:
    """`first` is the number of the first of them in the file, from 1."""

    path: Path
    first: int

    def items(self) -> Iterator[tuple[int, Item]]:
        """Yields (record number, record)."""
        raise NotImplementedError

    def place(self, number: int) -> str:
        raise NotImplementedError

    def unread_fields(self) -> list[str]:
        """The columns that were not loaded."""
        return []


@dataclass
class Passage:
    """Part of a text file. `context` is what comes just before it, and is empty for the first."""

    path: Path
    line: int
    context: str
    text: str
    is_last: bool

    def place(self, position: int) -> str:
        line = self.line + self.text.count("\n", 0, position)
        return f"{self.path}, line {line}"


Chunk = Records | Passage
