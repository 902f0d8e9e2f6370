"""Cuts JSON Lines, arrays and runs of indented objects into records, in bounded memory."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from . import chunks
from .chunks import Item, Records
from .errors import BadInput

DECODER = json.JSONDecoder(strict=False)
BLANKS = " \t\r\n\ufeff"  # files that were joined have their byte-order marks within
BLANK = re.compile(f"[{BLANKS}]*")
STRING = r'"(?:[^"\\\n]|\\.)*"'
JSON_START = re.compile(
    rf"(\[\s*)*\{{\s*({STRING}\s*:|\}})"  # objects, alone or in arrays
    rf'|(\[\s*)+({STRING}\s*(,\s*"|\]\s*(,\s*\[|[\]\s]*\Z))|"[^"\n]*\Z)'  # an array of texts
    r"|\[[-\d\s,.\[\]]*\Z"  # or of numbers
)
MAX_TOKEN_LENGTH = 16  # bounds a non-string token, to tell a cut one from an error


@dataclass
class Lines(Records):
    text: str

    def items(self) -> Iterator[tuple[int, Item]]:
        for number, line in enumerate(self.text.split("\n"), self.first):
            if record := line.strip().lstrip("\ufeff"):
                yield number, record

    def place(self, number: int) -> str:
        return f"{self.path}, line {number}"


@dataclass
class Values(Records):
    texts: list[str]
    lines: list[int]

    def items(self) -> Iterator[tuple[int, Item]]:
        return enumerate(self.texts, self.first)

    def place(self, number: int) -> str:
        return f"{self.path}, record {number} (line {self.lines[number - self.first]})"


def looks_like_json(head: str) -> bool:
    return JSON_START.match(head.lstrip(BLANKS)) is not None


def read_json(path: Path, head: str, text: TextIO) -> Iterator[Records]:
    if head.lstrip(BLANKS).startswith("{"):
        head += text.readline(chunks.LONGEST_RECORD)
    if is_json_lines(head.lstrip(BLANKS)):
        return read_lines(path, head, text)
    return read_values(Scanner(path, head, text))


def is_json_lines(head: str) -> bool:
    """Detects JSON Lines, also with a broken first line if the next begins a record."""
    if not head.startswith("{"):
        return not head.startswith("[")
    first_line, _, rest = head.partition("\n")
    try:
        DECODER.decode(first_line)
    except (ValueError, RecursionError):
        return rest.lstrip("\n").startswith("{")
    return True


def too_long(path: Path, line: int) -> BadInput:
    return BadInput(
        f"{path}, line {line}: it has over {chunks.LONGEST_RECORD:,} characters. "
        "Split that record, or give its text as a file of its own"
    )


def read_lines(path: Path, head: str, text: TextIO) -> Iterator[Records]:
    first = 1
    while head:
        start = head.rfind("\n", 0, -1) + 1
        if not head.endswith("\n"):
            head += text.readline(max(start + chunks.LONGEST_RECORD + 1 - len(head), 0))
        if len(head) - head.endswith("\n") - start > chunks.LONGEST_RECORD:
            raise too_long(path, first + head.count("\n", 0, start))
        yield Lines(path, first, head)
        first += head.count("\n")
        head = text.read(chunks.CHUNK_CHARACTERS)


class Scanner:
    """Finds where values end, by the parser that reads lines, so that both take one dialect."""

    def __init__(self, path: Path, head: str, text: TextIO) -> None:
        self.path, self.text = path, text
        self.buffer, self.at, self.line = head, 0, 1

    def records(self) -> Iterator[tuple[str, int]]:
        """The values at the top or in the arrays there, each with its line."""
        while start := self.peek():
            if start != "[":
                yield self.value()
                continue
            self.take(self.at + 1)
            while self.peek() != "]":
                yield self.value()
                if self.peek() == ",":
                    self.take(self.at + 1)
                elif self.peek() != "]":
                    raise self.flaw("Expecting ',' or ']'", self.at)
            self.take(self.at + 1)

    def peek(self) -> str:
        """The next character that is not blank, or none at the end."""
        while True:
            blank = BLANK.match(self.buffer, self.at)
            self.take(blank.end() if blank else self.at)
            if self.at < len(self.buffer) or not self.read_more():
                return self.buffer[self.at : self.at + 1]

    def take(self, end: int) -> str:
        taken, self.at = self.buffer[self.at : end], end
        self.line += taken.count("\n")
        return taken

    def read_more(self) -> bool:
        held = len(self.buffer) - self.at
        if held > chunks.LONGEST_RECORD:
            raise too_long(self.path, self.line)
        if more := self.text.read(max(held, chunks.CHUNK_CHARACTERS)):
            self.buffer, self.at = self.buffer[self.at :] + more, 0
        return bool(more)

    def value(self) -> tuple[str, int]:
        line = self.line
        while True:
            try:
                end = DECODER.raw_decode(self.buffer, self.at)[1]
                if end < len(self.buffer) or not self.read_more():  # a number may go on
                    return self.take(end), line
            except json.JSONDecodeError as error:
                is_at_end = len(self.buffer) - error.pos < MAX_TOKEN_LENGTH
                if not ((is_at_end or error.msg.startswith("Unterminated")) and self.read_more()):
                    raise self.flaw(error.msg, error.pos) from None
            except (RecursionError, ValueError) as error:
                raise self.flaw(str(error), self.at) from None

    def flaw(self, reason: str, position: int) -> BadInput:
        line = self.line + self.buffer.count("\n", self.at, position)
        found = self.buffer[position : position + 30]
        return BadInput(
            f"{self.path}, line {line}: it is not JSON: {reason.removesuffix(' at')} at "
            + (f"{found!r}. Mend it" if found else "the end. If it is cut short, copy it again")
        )


def read_values(scanner: Scanner) -> Iterator[Records]:
    chunk, size = Values(scanner.path, 1, [], []), 0
    for text, line in scanner.records():
        chunk.texts.append(text)
        chunk.lines.append(line)
        if (size := size + len(text)) >= chunks.CHUNK_CHARACTERS:
            yield chunk
            chunk, size = Values(scanner.path, chunk.first + len(chunk.texts), [], []), 0
    yield chunk
