"""Tokenizes preference pairs as TRL's DPOTrainer does, into two documents each."""

from array import array
from dataclasses import dataclass

from .chunks import Item, Passage, Records
from .encoding import Encoded, Encoder, add_document, check_unicode
from .errors import BadInput, BadRecord
from .pair_formats import ChatPair, TextPair, check_unread, read_pair
from .records import parse
from .stats import Stats

MIN_REPEATED_PROMPT = 32  # a shorter one may begin an answer by chance


@dataclass(slots=True)
class RenderedPair:
    prompt: str
    sequences: tuple[str, str]  # the prompt with the chosen answer, and with the rejected one
    is_templated: bool = False
    has_turn_ends: bool = False
    warnings: tuple[str, ...] = ()


class PairEncoder(Encoder):
    def encode_passage(self, passage: Passage) -> Encoded:
        raise BadInput(
            f"{passage.place(0)}: it is plain text, and {self.settings.option('pairs')} takes only "
            'records with "prompt", "chosen" and "rejected"'
        )

    def encode_all(self, records: Records) -> Encoded:
        result = Encoded()
        result.stats.note_unread(records.unread_fields())
        for number, item in records.items():
            try:
                pair = self.render_pair(item, result.stats)
                if self.add_pair(pair, result):
                    for warning in pair.warnings:
                        result.stats.warn(warning, records.place(number))
            except RecursionError:
                self.refuse_record(
                    f"{records.place(number)}: it is nested too deeply", result.stats
                )
            except BadRecord as error:
                self.refuse_record(f"{records.place(number)}: {error}", result.stats)
            except BadInput as error:
                raise BadInput(f"{records.place(number)}: {error}") from None
        return result

    def render_pair(self, item: Item, stats: Stats) -> RenderedPair:
        read, unread = read_pair(parse(item) if isinstance(item, str) else item, self.settings)
        pair = (
            self.render_text(read) if isinstance(read, TextPair) else self.render_chat(read, stats)
        )
        check_unicode("".join(pair.sequences))
        check_unread(unread, read, "\n".join(pair.sequences))
        stats.note_unread(unread)
        return pair

    def render_text(self, pair: TextPair) -> RenderedPair:
        end = str(self.backend.id_to_token(self.end_of_text))
        answers = pair.chosen, pair.rejected
        chosen, rejected = (pair.prompt + answer.removesuffix(end) + end for answer in answers)
        repeats = len(pair.prompt) >= MIN_REPEATED_PROMPT and pair.chosen.startswith(pair.prompt)
        warnings = ('"chosen" repeats the "prompt"',) * repeats
        return RenderedPair(pair.prompt, (chosen, rejected), warnings=warnings)

    def render_chat(self, pair: ChatPair, stats: Stats) -> RenderedPair:
        chosen, rejected = (
            self.renderer.render_chat(c, stats) for c in (pair.chosen, pair.rejected)
        )
        return RenderedPair(
            self.renderer.render_prompt(pair.chosen),
            (chosen.text, rejected.text),
            is_templated=True,
            has_turn_ends=chosen.has_turn_ends,
            warnings=tuple(dict.fromkeys(chosen.warnings + rejected.warnings)),
        )

    def ids_of(self, pair: RenderedPair) -> list["array[int]"]:
        """The prompt's and the two sequences', each tokenized whole."""
        texts = [pair.prompt, *pair.sequences]
        all_ids = [array("I", encoding.ids) for encoding in self.tokenize(texts)]
        for text, ids in zip(texts, all_ids, strict=True):
            if unknown := self.unknowns.find(text, ids):
                raise BadRecord(unknown[1])
        return all_ids if pair.is_templated else [self.opening(ids) + ids for ids in all_ids]

    def add_pair(self, pair: RenderedPair, result: Encoded) -> bool:
        """Returns whether the pair is kept. Both answers start where either leaves the prompt."""
        prompt, chosen, rejected = self.ids_of(pair)
        start = min(shared_length(prompt, ids) for ids in (chosen, rejected))
        shorter, longer = sorted((len(chosen), len(rejected)))
        stats = result.stats
        if chosen == rejected:
            stats.equal += 1
        elif shorter <= max(start, 1):
            stats.empty += 1
        elif longer > (self.settings.max_length or longer):
            stats.note_too_long(shorter + longer)
        else:
            for ids in (chosen, rejected):
                add_document(result, ids, [(max(start, 1), len(ids))])
            stats.conversations += pair.is_templated
            stats.texts += not pair.is_templated
            if pair.has_turn_ends:
                stats.stop_tokens.update([t for t in chosen[start:] if t in self.added][-1:])
            return True
        return False


def shared_length(one: "array[int]", other: "array[int]") -> int:
    differences = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))
