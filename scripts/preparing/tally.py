"""Tells the user what was written, and what was not."""

from collections import Counter

from .encoding import Encoded
from .terminal import printable
from .writer import PairWriter


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Tally:
    def __init__(self) -> None:
        self.empty = self.bad = self.conversations = 0
        self.stop_tokens: Counter[int] = Counter()
        self.first_bad = ""
        self.doubts: Counter[str] = Counter()
        self.first_places: dict[str, str] = {}

    def add(self, part: Encoded) -> None:
        self.empty += part.empty
        self.conversations += part.conversations
        self.stop_tokens += part.stop_tokens
        self.bad += len(part.bad)
        self.first_bad = self.first_bad or next(iter(part.bad), "")
        for doubt, place in part.doubts:
            self.doubts[doubt] += 1
            self.first_places.setdefault(doubt, place)

    def dropped(self, writer: PairWriter) -> list[str]:
        reasons = [
            (writer.too_long, f"longer than --max-length {writer.max_length}"),
            (self.empty, "with no text"),
            (self.bad, f"that could not be read, the first being {self.first_bad}"),
        ]
        return [f"dropped {counted(count, 'record')} {why}" for count, why in reasons if count]

    def summary(self, prefix: str, writer: PairWriter) -> str:
        trained = (
            f", of which {writer.tokens - writer.masked:,} are trained on" if writer.mask else ""
        )
        written = (
            f"wrote {prefix}.bin and .idx: {counted(writer.documents, 'document')}, "
            f"{counted(writer.tokens, 'token')}{trained}; the longest has {writer.longest:,}"
        )
        warnings = [
            f"warning: {doubt} in {counted(count, 'record')}, from {self.first_places[doubt]}"
            for doubt, count in self.doubts.items()
        ]
        return "\n".join(map(printable, [written, *self.dropped(writer), *warnings]))
