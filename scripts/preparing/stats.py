"""Counts of kept and dropped records and of warnings, for a chunk or in total."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

MAX_UNREAD_FIELDS = 24

WarningKey = tuple[str, str]  # what is wrong, and the noun for what is counted


@dataclass
class Stats:
    conversations: int = 0
    texts: int = 0
    joined: int = 0  # of the texts, those that were a prompt and its completion
    empty: int = 0
    negative: int = 0
    equal: int = 0  # preference pairs whose answers are
    too_long: int = 0
    too_long_tokens: int = 0
    bad: int = 0
    first_bad: str = ""
    stop_tokens: Counter[int] = field(default_factory=Counter)
    warnings: Counter[WarningKey] = field(default_factory=Counter)
    first_places: dict[WarningKey, str] = field(default_factory=dict)
    unread: dict[str, None] = field(default_factory=dict)  # a set that keeps its order

    def note_too_long(self, tokens: int) -> None:
        self.too_long += 1
        self.too_long_tokens += tokens

    def note_bad(self, flaw: str) -> None:
        self.bad += 1
        self.first_bad = self.first_bad or flaw

    def note_unread(self, names: Iterable[str]) -> None:
        if len(self.unread) <= MAX_UNREAD_FIELDS:
            self.unread |= dict.fromkeys(names)

    def warn(self, what: str, place: str, noun: str = "record") -> None:
        self.warnings[what, noun] += 1
        self.first_places.setdefault((what, noun), place)

    def add(self, later: "Stats") -> None:
        for name, value in vars(later).items():
            if isinstance(value, int | Counter):
                setattr(self, name, getattr(self, name) + value)
        self.first_bad = self.first_bad or later.first_bad
        self.first_places = later.first_places | self.first_places
        self.note_unread(later.unread)
