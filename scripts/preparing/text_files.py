"""Cuts a text file into passages whose tokens are those of the whole."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from . import chunks
from .chunks import Passage
from .errors import BadInput

# Tokenizers split before a word's space whatever follows; failing that, they do at a line's start,
# or before the punctuation of a script that has no spaces.
WORDS_END = re.compile(r"\w(?= \w)")
SAFE_CUTS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (f".*{WORDS_END.pattern}", r".*\S\n(?=\S)", r".*\w(?=[\u3001\u3002\uff0c])")
]
CONTEXT_CHARACTERS = 256
PIECE_CHARACTERS = 2000
PIECE_CONTEXT_CHARACTERS = 32


def safe_cut(text: str, least: int) -> int | None:
    """The last place, after `least`, where the tokens before do not depend on the text after."""
    for pattern in SAFE_CUTS:
        if match := pattern.match(text, least):
            return match.end()
    return None


def pieces_of(passage: Passage) -> Iterator[tuple[str, str]]:
    """Short texts, which tokenize a fifth faster than long ones, each after its context."""
    text, context, start = passage.text, passage.context, 0
    while cut := WORDS_END.search(text, start + PIECE_CHARACTERS):
        yield context, text[start : cut.end()]
        start = cut.end()
        context = text[max(start - PIECE_CONTEXT_CHARACTERS, 0) : start]
    yield context, text[start:]


def read_passages(path: Path, head: str, text: TextIO) -> Iterator[Passage]:
    context, line = "", 1
    while True:
        following = text.read(chunks.CHUNK_CHARACTERS)
        cut = (safe_cut(head, len(head) // 2) if following else None) or len(head)
        passage = Passage(path, line, context, head[:cut], is_last=not following)
        check_text(passage)
        yield passage
        if not following:
            return
        line += passage.text.count("\n")
        context, head = passage.text[-CONTEXT_CHARACTERS:], head[cut:] + following


def check_text(passage: Passage) -> None:
    if (position := passage.text.find("\0")) >= 0:
        raise BadInput(f"{passage.place(position)}: it has a NUL byte, so it is binary or damaged")
    try:
        passage.text.encode()
    except UnicodeEncodeError as error:
        raise BadInput(f"{passage.place(error.start)}: it is not UTF-8. Save it as that") from None
