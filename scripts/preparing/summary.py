"""Tells the user what was written, what was added, and what was not taken."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from .encoding import Encoder
from .settings import Settings
from .tally import MOST_UNREAD_FIELDS, Tally
from .terminal import printable
from .writer import PairWriter

SAMPLE_RUNS = 4  # trained or not, in turn
RUN_TOKENS = 200
RUN_CHARACTERS = 120


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def summary(
    prefix: str, encoder: Encoder, writer: PairWriter, tally: Tally, repeats: list[Path]
) -> str:
    settings = encoder.settings
    trained = f"{writer.tokens - writer.masked:,}" if writer.mask else "all"
    done = "prepared" if settings.in_config else f"wrote {prefix}.bin and .idx:"
    amounts = f"{counted(writer.documents, 'document')}, {counted(writer.tokens, 'token')}"
    lines = [
        f"{done} {amounts}, of which {trained} are trained on; the longest has {writer.longest:,}",
        *dropped(tally, settings),
        *not_taken(tally, repeats),
        *additions(encoder, tally),
        *warnings(tally),
        f"sample, trained on within [[ ]]: {sample(encoder, writer)}",
    ]
    return "\n".join(map(printable, lines))


def dropped(tally: Tally, settings: Settings) -> list[str]:
    reasons = [
        (tally.too_long, f"longer than {settings.option('max_length')} {settings.max_length}"),
        (tally.empty, "with no text"),
        (tally.unwanted, 'whose "label" is false'),
        (tally.bad, f"that could not be read, the first being {tally.first_bad}"),
    ]
    return [f"dropped {counted(count, 'record')} {why}" for count, why in reasons if count]


def not_taken(tally: Tally, repeats: list[Path]) -> Iterator[str]:
    if tally.too_long:
        yield f"what was too long had {counted(tally.too_long_tokens, 'token')}"
    if repeats:
        yield f"passed over {counted(len(repeats), 'repeated file')}, from {repeats[0]}"
    if tally.unread:
        names = [name[:40] for name in itertools.islice(tally.unread, MOST_UNREAD_FIELDS)]
        yield f"fields not read: {', '.join(names)}{', ...' * (len(names) < len(tally.unread))}"


def additions(encoder: Encoder, tally: Tally) -> Iterator[str]:
    settings = encoder.settings
    if encoder.new_tokens:
        yield f"added to the tokenizer: {' '.join(encoder.new_tokens)}"
    if tally.conversations and not encoder.renderer.has_template:
        yield f"used chatml, since '{settings.tokenizer_name}' has its tokens and no chat template"
    if tally.joined:
        yield (
            f"joined {counted(tally.joined, 'prompt')} to the completion with nothing between, "
            f"since there is no chat template; {settings.option('chat_template')} gives one"
        )
    if tally.texts:
        begins = f"begins with {decoded(encoder, encoder.before_text)} and " * bool(
            encoder.before_text
        )
        yield f"each text {begins}ends with {decoded(encoder, encoder.ending)}"


def warnings(tally: Tally) -> Iterator[str]:
    for (doubt, noun), count in tally.doubts.items():
        yield f"warning: {doubt} in {counted(count, noun)}, from {tally.first_places[doubt, noun]}"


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
