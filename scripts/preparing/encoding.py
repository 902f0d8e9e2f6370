"""Turns chunks of input into tokens and loss masks. It runs in the workers."""

import bisect
import functools
import hashlib
import itertools
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding

from .choices import load_tokenizer
from .errors import BadInput, BadRecord
from .inputs import Chunk, Passage, Records
from .records import Rendered, Renderer
from .settings import Settings

# Megatron's bound for ids of two bytes.
LEAST_WIDE_VOCABULARY = 65500


@dataclass
class Encoded:
    """Documents end to end. A text file's passages are open, all but the last."""

    tokens: NDArray[Any]
    lengths: list[int]
    mask: NDArray[np.uint8] | None = None
    is_open: bool = False
    too_long: int = 0
    empty: int = 0
    bad: list[str] = field(default_factory=list)
    doubts: list[tuple[str, str]] = field(default_factory=list)  # each with its place
    conversations: int = 0
    stop_tokens: Counter[int] = field(default_factory=Counter)


class Encoder:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.tokenizer, self.new_tokens = load_tokenizer(settings)
        self.backend = self.tokenizer.backend
        self.renderer = Renderer(self.tokenizer, settings)
        self.added = set(self.backend.get_added_tokens_decoder())
        self.size = max(self.backend.get_vocab().values()) + 1
        self.dtype = np.dtype("<u2" if self.size < LEAST_WIDE_VOCABULARY else "<i4")
        sample = self.backend.encode("a")
        self.beginning = sample.ids[: sample.special_tokens_mask.index(0)]

    @functools.cached_property
    def end_of_text(self) -> int:
        token = self.settings.end_of_text or self.tokenizer.special_tokens.get("eos_token")
        number: int | None = self.backend.token_to_id(token) if token else None
        if number is None:
            lack = f"no token {token!r}" if token else "no end-of-text token"
            option = self.settings.option("end_of_text")
            raise BadInput(f"the tokenizer has {lack}. Name one of its tokens with {option}")
        return number

    def digest(self) -> str:
        vocabulary = sorted(self.backend.get_vocab().items())
        return hashlib.sha256(json.dumps(vocabulary).encode()).hexdigest()

    def encode(self, chunk: Chunk) -> Encoded:
        return self.encode_passage(chunk) if isinstance(chunk, Passage) else self.encode_all(chunk)

    def encode_passage(self, passage: Passage) -> Encoded:
        if not passage.context and passage.is_last and not passage.text.strip():
            return Encoded(np.empty(0, self.dtype), [], empty=1)
        # With its context, so that it is not taken for the start of a text.
        context, both = self.backend.encode_batch_fast(
            [passage.context, passage.context + passage.text], add_special_tokens=False
        )
        ids = both.ids
        if ids[: len(context)] == context.ids:
            ids = ids[len(context) :]
        else:  # there was no safe place to cut
            ids = self.backend.encode(passage.text, add_special_tokens=False).ids
        ids = ids if passage.context else self.beginning + ids
        ids += [self.end_of_text] if passage.is_last else []
        return Encoded(np.array(ids, self.dtype), [len(ids)], is_open=not passage.is_last)

    def encode_all(self, records: Records) -> Encoded:
        result = Encoded(np.empty(0, self.dtype), [])
        rendered = self.render_all(records, result)
        has_answers = any(record.answers is not None for record in rendered)
        encode = self.backend.encode_batch if has_answers else self.backend.encode_batch_fast
        encodings = encode([record.text for record in rendered], add_special_tokens=False)
        documents, mask = [], bytearray()
        for record, encoding in zip(rendered, encodings, strict=True):
            ids = encoding.ids
            if not record.has_its_special_tokens:
                ids = [*self.beginning, *ids, self.end_of_text]
            if len(ids) > (self.settings.max_length or len(ids)):
                result.too_long += 1
                continue
            documents.append(ids)
            if has_answers:
                counts = self.mask_of(record, encoding)
                mask += counts
                ends = [ids[run.end() - 1] for run in re.finditer(b"\1+", counts) if record.answers]
                result.stop_tokens.update(end for end in ends if end in self.added)
            result.conversations += record.has_its_special_tokens
        result.lengths = [len(ids) for ids in documents]
        tokens = itertools.chain.from_iterable(documents)
        result.tokens = np.fromiter(tokens, self.dtype, sum(result.lengths))
        result.mask = np.frombuffer(mask, np.uint8) if has_answers else None
        return result

    def mask_of(self, record: Rendered, encoding: Encoding) -> bytes:
        """A token counts if any of it lies in an answer."""
        counts = bytearray([record.answers is None]) * len(encoding)
        tokens = range(len(encoding))

        def characters(token: int) -> tuple[int, int]:
            return encoding.token_to_chars(token) or (0, 0)

        for start, end in record.answers or []:
            first = bisect.bisect_right(tokens, start, key=lambda token: characters(token)[1])
            last = bisect.bisect_left(tokens, end, first, key=lambda token: characters(token)[0])
            counts[first:last] = b"\1" * (last - first)
        if record.has_its_special_tokens:
            return bytes(counts)
        return bytes(len(self.beginning)) + counts + b"\1"

    def render_all(self, records: Records, result: Encoded) -> list[Rendered]:
        rendered = []
        for index, item in enumerate(records.items):
            # Files that were joined have their byte-order marks within.
            if isinstance(item, str) and not (item := item.strip().lstrip("\ufeff")):
                continue
            try:
                record = self.renderer.render(item)
            except BadRecord as error:
                result.bad.append(f"{records.place(index)}: {error}")
                if self.settings.skips_bad_records:
                    continue
                option = self.settings.option("skips_bad_records")
                raise BadInput(f"{result.bad[0]}. Mend it, or add {option}") from None
            except BadInput as error:
                raise BadInput(f"{records.place(index)}: {error}") from None
            if record.doubt:
                result.doubts.append((record.doubt, records.place(index)))
            result.empty += not record.text
            rendered += [record] if record.text else []
        return rendered


@functools.cache
def encoder_for(settings: Settings) -> Encoder:
    """Called before the workers are forked, so that they inherit the tokenizer."""
    return Encoder(settings)


def encode(settings: Settings, chunk: Chunk) -> Encoded:
    return encoder_for(settings).encode(chunk)
