"""Renders a chat template, and finds the assistant spans for the loss mask.

A template need not mark its answers, and may render a turn in another way once it is no longer the
last, as Qwen3's drops earlier reasoning. So the conversation is rendered again with a sentinel in
place of each answer. The text between the sentinels is the frame, and the answers are what the real
text has between the frame's pieces.
"""

import functools
import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from .errors import BadRecord
from .messages import Message, Tools, is_answer, is_plain, text_of
from .template import QUESTION, SENTINEL, Template
from .tokenizer import Tokenizer

Span = tuple[int, int]
Documents = list[dict[str, Any]] | None

SKELETON_CACHE_SIZE = 256
LEAD_CHARACTERS = 16
LIKE_A_TOKEN = re.compile(r"<[|\uff5c][^<>\s]{1,40}[|\uff5c]>|<\w+_of_\w+>")


class Found(NamedTuple):
    text: str
    spans: list[Span]  # for each answer: all that the model generates, to its end-of-turn token
    is_verbatim: bool = False  # the text is known to have all of the conversation


class Skeleton(NamedTuple):
    """The fixed text that a template puts around the contents of a sequence of roles."""

    pieces: list[str]
    # For each answer, how much of the piece before and of the piece after is the answer's.
    margins: dict[int, tuple[int, int]]


def shared_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


class ChatTemplate:
    """A template with the variables of some records, and what probing it has shown."""

    def __init__(self, tokenizer: Tokenizer, template: Template, variables: dict[str, Any]) -> None:
        self.template, self.variables = template, variables
        added = tokenizer.backend.get_added_tokens_decoder().values()
        special = [token.content for token in added if token.special]
        self.special_token = any_of(special)
        self.added_token = any_of(token.content for token in added if token.content.strip())

        answered = self.render([QUESTION, {"role": "assistant", "content": SENTINEL}])
        before, mark, self.closing = answered.partition(SENTINEL)
        if not mark:
            raise BadRecord("the chat template leaves out the assistant's content")
        # What follows the generation prompt is the model's own, even if that prompt is empty.
        prompted = self.render([QUESTION], prompts=True)
        prompt = shared_start(prompted, before)
        is_opened = prompt == prompted or not self.render([QUESTION]).startswith(prompt)
        self.generated_opening = before[len(prompt) :] if is_opened else ""
        self.empty_reasoning = self.find_empty_reasoning(before)
        self.trims = f"{SENTINEL} " not in self.render(
            [{"role": "user", "content": f"{SENTINEL} "}]
        )
        self.turn_end = any_of(special + self.ordinary_turn_end(special))
        end = self.turn_end.search(self.closing)
        self.ends_answers = end is not None
        self.tail = self.closing[end.end() :] if end else ""  # it follows the end-of-turn token
        self.false_tokens = [
            *dict.fromkeys(LIKE_A_TOKEN.findall(self.added_token.sub(" ", answered)))
        ]
        self.skeleton = functools.lru_cache(SKELETON_CACHE_SIZE)(self.render_skeleton)

    def find_empty_reasoning(self, before: str) -> str:
        """The empty reasoning block that opens an answer, and that real reasoning replaces."""
        reasoned = {
            "role": "assistant",
            "content": ".",
            "reasoning_content": SENTINEL,
            "thinking": SENTINEL,
        }
        opening, mark, _ = self.template.probe(reasoned, self.variables).partition(SENTINEL)
        return before[len(shared_start(before, opening)) :] if mark else ""

    def ordinary_turn_end(self, special: list[str]) -> list[str]:
        """The last of the added tokens that follow an answer side by side, if none is special."""
        run = re.search(f"(?:{self.added_token.pattern})+", self.closing)
        tokens = self.added_token.findall(run[0]) if run else []
        return tokens[-1:] if set(special).isdisjoint(tokens) else []

    def render(
        self,
        messages: list[Message],
        tools: Tools = None,
        documents: Documents = None,
        prompts: bool = False,
    ) -> str:
        variables = self.variables | {"documents": documents} if documents else self.variables
        return self.template.render(messages, tools or self.template.min_tools, prompts, variables)

    def find_answers(self, messages: list[Message], tools: Tools, documents: Documents) -> Found:
        text = self.render(messages, tools, documents)
        if not tools and not documents and (spans := self.answers_in_skeleton(text, messages)):
            return Found(text, spans, is_verbatim=all(map(is_plain, messages)))
        frame = self.frame(messages, tools, documents)
        spans = (
            self.answers_within(text, frame, messages, self.generated_opening)
            or self.answers_within(text, frame, messages, self.empty_reasoning)
            or self.answers_by_prefixes(messages, tools, documents, text)
        )
        return Found(text, spans)

    def render_skeleton(self, roles: tuple[str, ...]) -> Skeleton | None:
        try:
            pieces = self.render([{"role": role, "content": SENTINEL} for role in roles]).split(
                SENTINEL
            )
        except BadRecord:
            return None
        if len(pieces) != len(roles) + 1:
            return None
        margins = {}
        for number in (n for n, role in enumerate(roles) if role == "assistant"):
            before, after = pieces[number : number + 2]
            opening = len(before) - len(before.removesuffix(self.generated_opening))
            margins[number] = opening, len(after) - len(self.past_closing(after))
        return Skeleton(pieces, margins)

    def answers_in_skeleton(self, text: str, messages: list[Message]) -> list[Span] | None:
        """Fast path, with no second rendering. None unless the template only wraps contents."""
        skeleton = self.skeleton(tuple([message["role"] for message in messages]))
        if skeleton is None:
            return None
        pieces, margins = skeleton
        parts, spans, end = [pieces[0]], [], len(pieces[0])
        for number, message in enumerate(messages):
            content = text_of(message).strip() if self.trims else text_of(message)
            if margin := margins.get(number):
                spans.append((end - margin[0], end + len(content) + margin[1]))
            parts += (content, pieces[number + 1])
            end += len(content) + len(parts[-1])
        return spans if "".join(parts) == text else None

    def frame(self, messages: list[Message], tools: Tools, documents: Documents) -> list[str]:
        marked = [marked_answer(m) if is_answer(m) else m for m in messages]
        try:
            return self.render(marked, tools, documents).split(SENTINEL)
        except BadRecord:
            return []

    def answers_within(
        self, text: str, frame: list[str], messages: list[Message], opening: str
    ) -> list[Span] | None:
        """None unless the text has that frame. `opening` at a piece's end is the answer's own."""
        if len(frame) != sum(map(is_answer, messages)) + 1:
            return None
        first, *between, last = frame
        first, last = first.removesuffix(opening), self.past_closing(last)
        if not text.startswith(first) or not text.endswith(last, len(first)):
            return None
        spans, start, end = [], len(first), len(text) - len(last)
        for piece in between:
            whole = piece.removesuffix(opening)
            piece = self.past_closing(whole)
            # An answer may quote the next turn, but hardly its own end; a call may end otherwise.
            found = text.find(whole, start, end)
            found = found + len(whole) - len(piece) if found >= 0 else text.find(piece, start, end)
            if found < 0 or not piece:
                return None
            spans.append((start, found))
            start = found + len(piece)
        return [*spans, (start, end)]

    def past_closing(self, piece: str) -> str:
        if token := self.turn_end.match(piece, len(piece) - len(piece.lstrip())):
            return piece[token.end() :]
        return piece[len(shared_start(piece, self.closing.removesuffix(self.tail))) :]

    def answers_by_prefixes(
        self, messages: list[Message], tools: Tools, documents: Documents, text: str
    ) -> list[Span]:
        """For a frame that depends on the answers, as a tool's reply may name the call."""
        spans = [(0, 0)]
        for index in (i for i, message in enumerate(messages) if is_answer(message)):
            before = self.render(messages[:index], tools, documents, prompts=True)
            after = self.render(messages[: index + 1], tools, documents).removesuffix(self.tail)
            # The turn may have moved, as when the tools are listed before the last question.
            lead = before if text.startswith(before) else before[-LEAD_CHARACTERS:]
            found = text.find(lead + after[len(before) :], 0 if lead == before else spans[-1][1])
            if not after.startswith(before) or found < 0:
                raise BadRecord(f"the chat template hides where message {index + 1} begins")
            spans.append((found + len(lead), found + len(lead) + len(after) - len(before)))
        return spans[1:]


def marked_answer(answer: Message) -> Message:
    """Its name stays, since a template may open the turn with it."""
    named = {"name": answer["name"]} if "name" in answer else {}
    return {"role": "assistant", "content": SENTINEL} | named
