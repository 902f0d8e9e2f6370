"""Tells the user what was written, what was added, and what was not taken."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from .encoding import Encoder
from .settings import Settings
from .stats import MAX_UNREAD_FIELDS, Stats
from .terminal import printable
from .writer import PairWriter

SAMPLE_RUNS = 4  # trained or not, in turn
RUN_TOKENS = 200
RUN_CHARACTERS = 120


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def summary(
    prefix: str, encoder: Encoder, writer: PairWriter, stats: Stats, repeats: list[Path]
) -> str:
    settings = encoder.settings
    trained = f"{writer.tokens - writer.masked:,}" if writer.mask else "all"
    done = "prepared" if settings.in_config else f"wrote {prefix}.bin and .idx:"
    count, noun = (
        (writer.documents // 2, "pair") if settings.pairs else (writer.documents, "document")
    )
    amounts = f"{counted(count, noun)}, {counted(writer.tokens, 'token')}"
    lines = [
        f"{done} {amounts}, of which {trained} are trained on; the longest has {writer.longest:,}",
        *dropped(stats, settings),
        *not_taken(stats, repeats),
        *additions(encoder, stats),
        *warning_lines(stats),
        f"sample, trained on within [[ ]]: {sample(encoder, writer)}",
    ]
    return "\n".join(map(printable, lines))


def dropped(stats: Stats, settings: Settings) -> list[str]:
    reasons = [
        (stats.too_long, f"longer than {settings.option('max_length')} {settings.max_length}"),
        (stats.empty, "with no text"),
        (stats.equal, "whose answers are equal"),
        (stats.negative, 'whose "label" is false'),
        (stats.bad, f"that could not be read, the first being {stats.first_bad}"),
    ]
    return [f"dropped {counted(count, 'record')} {why}" for count, why in reasons if count]


def not_taken(stats: Stats, repeats: list[Path]) -> Iterator[str]:
    if stats.too_long:
        yield f"what was too long had {counted(stats.too_long_tokens, 'token')}"
    if repeats:
        yield f"passed over {counted(len(repeats), 'repeated file')}, from {repeats[0]}"
    if stats.unread:
        names = [name[:40] for name in itertools.islice(stats.unread, MAX_UNREAD_FIELDS)]
        yield f"fields not read: {', '.join(names)}{', ...' * (len(names) < len(stats.unread))}"


def additions(encoder: Encoder, stats: Stats) -> Iterator[str]:
    settings = encoder.settings
    if encoder.new_tokens:
        yield f"added to the tokenizer: {' '.join(encoder.new_tokens)}"
    if stats.conversations and not encoder.renderer.has_template:
        yield f"used chatml, since '{settings.tokenizer_name}' has its tokens and no chat template"
    if stats.joined:
        yield (
            f"joined {counted(stats.joined, 'prompt')} to the completion with nothing between, "
            f"since there is no chat template; {settings.option('chat_template')} gives one"
        )
    if stats.texts and settings.pairs and encoder.renderer.has_template:
        yield f"used no chat template for {counted(stats.texts, 'pair')} of plain text"
    if stats.texts:
        begins = f"begins with {decoded(encoder, encoder.before_text)} and " * bool(
            encoder.before_text
        )
        yield f"each text {begins}ends with {decoded(encoder, encoder.ending)}"


def warning_lines(stats: Stats) -> Iterator[str]:
    for (what, noun), count in stats.warnings.items():
        yield f"warning: {what} in {counted(count, noun)}, from {stats.first_places[what, noun]}"


def decoded(encoder: Encoder, ids: Iterable[int]) -> str:
    return str(encoder.backend.decode(list(map(int, ids)), skip_special_tokens=False))


def sample(encoder: Encoder, writer: PairWriter) -> str:
    tokens, mask = writer.sample()
    cuts = [] if mask is None else (np.flatnonzero(np.diff(mask)) + 1).tolist()
    runs = list(itertools.pairwise([0, *cuts, len(tokens)]))
    shown = []
    for start, end in runs[:SAMPLE_RUNS]:
        middle = min(start + RUN_TOKENS, end)
        text = decoded(
            encoder, [*tokens[start:middle], *tokens[max(end - RUN_TOKENS, middle) : end]]
        )
        if len(text) > RUN_CHARACTERS:
            text = f"{text[: RUN_CHARACTERS // 2]} ... {text[-RUN_CHARACTERS // 2 :]}"
        shown.append(f"[[{text}]]" if mask is None or mask[start] else text)
    return "".join(shown) + " ..." * (len(runs) > SAMPLE_RUNS)
