"""Turns chunks of input into tokens and loss masks. It runs in the workers."""

import functools
from array import array
from dataclasses import dataclass, field

import numpy as np
from tokenizers import Encoding

from .chat import Span
from .chunks import Chunk, Passage, Records
from .errors import BadInput, BadRecord
from .masks import SpanAligner, Tokenized, by_offsets
from .records import Rendered, Renderer
from .settings import Settings
from .stats import Stats
from .text_files import pieces_of
from .tokenizer_options import load_tokenizer
from .unknown_tokens import UnknownTokens

# Megatron's bound for ids of two bytes.
MIN_INT32_VOCAB = 65500


@dataclass
class Encoded:
    """Concatenated documents. `is_open` means that a text file continues in the next chunk."""

    tokens: "array[int]" = field(default_factory=lambda: array("I"))
    lengths: list[int] = field(default_factory=list)
    mask: bytearray | None = None
    is_open: bool = False
    stats: Stats = field(default_factory=Stats)


class Encoder:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.tokenizer, self.new_tokens = load_tokenizer(settings)
        self.backend = self.tokenizer.backend
        self.renderer = Renderer(self.tokenizer, settings)
        self.aligner, self.unknowns = SpanAligner(self.backend), UnknownTokens(self.tokenizer)
        self.added = set(self.backend.get_added_tokens_decoder())
        self.vocabulary: dict[str, int] = self.backend.get_vocab()
        if not self.vocabulary:
            raise BadInput(f"the tokenizer '{settings.tokenizer_name}' has no tokens")
        self.size = max(self.vocabulary.values()) + 1
        self.dtype = np.dtype("<u2" if self.size < MIN_INT32_VOCAB else "<i4")
        self.before_text, self.after_text = self.take_post_processor()

    def take_post_processor(self) -> tuple["array[int]", "array[int]"]:
        """Removes it, and returns its prefix and suffix ids, so that they are never doubled."""
        sample = Encoding.merge([])
        sample.pad(1, pad_id=self.size)
        ids = array("I", self.backend.post_process(sample).ids)
        self.backend.post_processor = None
        return ids[: ids.index(self.size)], ids[ids.index(self.size) + 1 :]

    @functools.cached_property
    def end_of_text(self) -> int:
        token = self.settings.end_of_text or self.tokenizer.special_tokens.get("eos_token")
        if token is None or token not in self.vocabulary:
            lack = f"no token {token!r}" if token else "no end-of-text token"
            option = self.settings.option("end_of_text")
            raise BadInput(f"the tokenizer has {lack}. Name one of its tokens with {option}")
        return self.vocabulary[token]

    @functools.cached_property
    def ending(self) -> "array[int]":
        is_ended = self.end_of_text in self.after_text[-1:]
        return self.after_text + array("I", [] if is_ended else [self.end_of_text])

    def opening(self, ids: "array[int]") -> "array[int]":
        """The prefix ids (BOS) that the text still lacks."""
        return array("I") if ids[: len(self.before_text)] == self.before_text else self.before_text

    def closing(self, ids: "array[int]") -> "array[int]":
        """The suffix ids (EOS) that the text still lacks."""
        ending = self.ending
        present = next((n for n in range(len(ending), 0, -1) if ids[-n:] == ending[:n]), 0)
        return ending[present:]

    def tokenize(self, texts: list[str], with_offsets: bool = False) -> list[Encoding]:
        encode = self.backend.encode_batch if with_offsets else self.backend.encode_batch_fast
        try:
            return list(encode(texts, add_special_tokens=False))
        except Exception as error:  # the library raises no narrower kind
            raise BadRecord(f"the tokenizer refuses it: {error}") from error

    def encode(self, chunk: Chunk) -> Encoded:
        return self.encode_passage(chunk) if isinstance(chunk, Passage) else self.encode_all(chunk)

    def encode_passage(self, passage: Passage) -> Encoded:
        result = Encoded(is_open=not passage.is_last)
        if not passage.context and passage.is_last and not passage.text.strip():
            result.stats.empty += 1
            return result
        try:
            ids = self.passage_ids(passage)
        except BadRecord as error:
            raise BadInput(f"{passage.place(0)} or later: {error}") from None
        if unknown := self.unknowns.find(passage.text, ids):
            place = passage.place(unknown[0])
            self.refuse(f"{place}: {unknown[1]}", " to go on without it")
            result.stats.warn("the tokenizer lacks some characters of a text", place, "passage")
        result.tokens += array("I") if passage.context else self.opening(ids)
        result.tokens += ids + self.closing(ids) if passage.is_last else ids
        result.lengths, result.stats.texts = [len(result.tokens)], int(passage.is_last)
        return result

    def passage_ids(self, passage: Passage) -> "array[int]":
        """Falls back to fewer cuts if one would change the tokens. The reader's cuts remain."""
        return (
            self.ids_in_context(list(pieces_of(passage)))
            or self.ids_in_context([(passage.context, passage.text)])
            or array("I", self.tokenize([passage.text])[0].ids)
        )

    def ids_in_context(self, pieces: list[tuple[str, str]]) -> "array[int] | None":
        """Tokenizes each piece after its context. None if one changes its context's ids."""
        contexts = self.tokenize([context for context, _ in pieces])
        wholes = self.tokenize([context + text for context, text in pieces])
        result = array("I")
        for context, whole in zip(contexts, wholes, strict=True):
            before, ids = context.ids, whole.ids
            if ids[: len(before)] != before:
                return None
            result.fromlist(ids[len(before) :])
        return result

    def refuse(self, flaw: str, otherwise: str = "") -> None:
        """Raises BadInput unless bad records are skipped."""
        if not self.settings.skips_bad_records:
            option = self.settings.option("skips_bad_records")
            raise BadInput(f"{flaw}. Mend it, or add {option}{otherwise}") from None

    def encode_all(self, records: Records) -> Encoded:
        """In passes, since Python and the tokenizer evict each other from the CPU caches."""
        result = Encoded()
        rendered = self.render_all(records, result.stats)
        try:
            tokenized = self.ids_and_answers(list(rendered.values()))
        except BadRecord:
            rendered = self.without_refused(rendered, records, result.stats)
            tokenized = self.ids_and_answers(list(rendered.values()))
        for (number, record), (ids, answers) in zip(rendered.items(), tokenized, strict=True):
            if unknown := self.unknowns.find(record.text, ids):
                self.refuse_record(f"{records.place(number)}: {unknown[1]}", result.stats)
            elif self.add_record(record, ids, answers, result):
                for warning in record.warnings:
                    result.stats.warn(warning, records.place(number))
        return result

    def without_refused(
        self, rendered: dict[int, Rendered], records: Records, stats: Stats
    ) -> dict[int, Rendered]:
        """Tries each alone, since the tokenizer does not say which of a batch it refuses."""
        kept = {}
        for number, record in rendered.items():
            try:
                self.tokenize([record.text])
                kept[number] = record
            except BadRecord as error:
                self.refuse_record(f"{records.place(number)}: {error}", stats)
        return kept

    def refuse_record(self, flaw: str, stats: Stats) -> None:
        self.refuse(flaw)
        stats.note_bad(flaw)

    def render_all(self, records: Records, stats: Stats) -> dict[int, Rendered]:
        """By record number."""
        rendered = {}
        stats.note_unread(records.unread_fields())
        for number, item in records.items():
            try:
                if record := self.renderer.render(item, stats):
                    check_unicode(record.text)
                    rendered[number] = record
                else:
                    stats.negative += 1
            except BadRecord as error:
                self.refuse_record(f"{records.place(number)}: {error}", stats)
            except BadInput as error:
                raise BadInput(f"{records.place(number)}: {error}") from None
        return rendered

    def add_record(
        self, record: Rendered, ids: "array[int]", answers: list[Span], result: Encoded
    ) -> bool:
        """Returns whether the record is kept."""
        if not ids:
            result.stats.empty += 1
            return False
        if not record.is_templated:
            before, after = self.opening(ids), self.closing(ids)
            ids = before + ids + after
            answers = answers and [(min(len(before) + answers[0][0], len(ids) - 1), len(ids))]
        if len(ids) > (self.settings.max_length or len(ids)):
            result.stats.note_too_long(len(ids))
            return False
        add_document(result, ids, answers)
        result.stats.conversations += record.is_templated
        result.stats.texts += not record.is_templated
        result.stats.joined += bool(answers) and not record.is_templated
        for first, end in answers if record.has_turn_ends else ():
            if first < end and ids[end - 1] in self.added:
                result.stats.stop_tokens[ids[end - 1]] += 1
        return True

    def ids_and_answers(self, records: list[Rendered]) -> list[tuple["array[int]", list[Span]]]:
        """The answers' spans count tokens."""
        has_offsets = self.aligner.often_fails
        encodings = self.tokenize([record.text for record in records], has_offsets)
        pairs = list(zip(records, encodings, strict=True))
        if has_offsets:
            return [(array("I", e.ids), by_offsets(e, record.answers)) for record, e in pairs]
        parts = [Tokenized(record.text, array("I", e.ids), record.answers) for record, e in pairs]
        return [
            (part.ids, self.answers_by_offsets(part) if answers is None else answers)
            for part, answers in zip(parts, self.aligner.locate(parts), strict=True)
        ]

    def answers_by_offsets(self, part: Tokenized) -> list[Span]:
        return part.spans and by_offsets(
            self.tokenize([part.text], with_offsets=True)[0], part.spans
        )


def add_document(result: Encoded, ids: "array[int]", answers: list[Span]) -> None:
    start = len(result.tokens)
    result.tokens += ids
    result.lengths.append(len(ids))
    if answers and result.mask is None:
        result.mask = bytearray(b"\1" * start)
    if result.mask is not None:
        result.mask += (b"\0" if answers else b"\1") * len(ids)
        for first, end in answers:
            result.mask[start + first : start + end] = b"\1" * (end - first)


def check_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BadRecord("it is not UTF-8, or has half of a \\u surrogate pair") from None
