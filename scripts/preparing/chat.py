"""Renders a conversation with a chat template, and finds the answers in the result.

A template need not mark its answers, and may render a turn in another way once it is no longer the
last, as Qwen3's drops earlier reasoning. So the conversation is rendered a second time, with a mark
in place of each answer. What lies between the marks is the frame, and the answers are what the real
text has between the frame's pieces.
"""

import functools
import os
import re

from .errors import BadRecord
from .messages import Message, Tools, is_answer, text_of
from .tokenizer import Tokenizer

Span = tuple[int, int]

MARK = "AnswerMark7c1f09e4"
KNOWN_SKELETONS = 256
LEAD_CHARACTERS = 16


def shared_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.backend.get_added_tokens_decoder().values()
        special = sorted((token.content for token in added if token.special), key=len, reverse=True)
        self.special_token = re.compile("|".join(map(re.escape, special)) or "(?!)")

        question = [{"role": "user", "content": "?"}]
        before, mark, self.closing = self.render(
            [*question, {"role": "assistant", "content": MARK}]
        ).partition(MARK)
        if not mark:
            raise BadRecord("the chat template leaves out the assistant's content")
        # The generation prompt opens an answer, and what follows it is the model's own.
        prompt = shared_start(self.render(question, prompts=True), before)
        has_opening = not self.render(question).startswith(prompt)
        self.generated_opening = before[len(prompt) :] if has_opening else ""
        self.trims = f"{MARK} " not in self.render([{"role": "user", "content": f"{MARK} "}])
        self.ends_answers = self.special_token.search(self.closing) is not None
        self.skeleton = functools.lru_cache(KNOWN_SKELETONS)(self.render_skeleton)

    def render(self, messages: list[Message], tools: Tools = None, prompts: bool = False) -> str:
        return self.tokenizer.render(messages, tools, prompts)

    def text_and_answers(self, messages: list[Message], tools: Tools) -> tuple[str, list[Span]]:
        """A span for each assistant's message: all that it generates, to its end-of-turn token."""
        text = self.render(messages, tools)
        spans = (
            self.answers_within(text, self.guessed_frame(messages, tools), messages)
            or self.answers_within(text, self.frame(messages, tools), messages)
            or self.answers_by_prefixes(messages, tools, text)
        )
        return text, spans

    def frame(self, messages: list[Message], tools: Tools) -> list[str]:
        marked = [{"role": "assistant", "content": MARK} if is_answer(m) else m for m in messages]
        try:
            return self.render(marked, tools).split(MARK)
        except BadRecord:
            return []

    def render_skeleton(self, roles: tuple[str, ...]) -> list[str]:
        return self.frame([{"role": role, "content": MARK} for role in roles], None)

    def guessed_frame(self, messages: list[Message], tools: Tools) -> list[str]:
        """Spares the second rendering where a template only wraps each content."""
        skeleton = [] if tools else self.skeleton(tuple(message["role"] for message in messages))
        if len(skeleton) != len(messages) + 1:
            return []
        frame = skeleton[:1]
        for message, piece in zip(messages, skeleton[1:], strict=True):
            if is_answer(message):
                frame.append(piece)
            else:
                frame[-1] += (text_of(message).strip() if self.trims else text_of(message)) + piece
        return frame

    def answers_within(
        self, text: str, frame: list[str], messages: list[Message]
    ) -> list[Span] | None:
        """None unless the text has that frame."""
        if len(frame) != sum(map(is_answer, messages)) + 1:
            return None
        first, *between, last = frame
        first, last = self.to_opening(first), self.past_closing(last)
        if not text.startswith(first) or not text.endswith(last, len(first)):
            return None
        spans, start, end = [], len(first), len(text) - len(last)
        for piece in between:
            whole = self.to_opening(piece)
            piece = self.past_closing(whole)
            # An answer may quote the next turn, but hardly its own end; a call may end otherwise.
            found = text.find(whole, start, end)
            found = found + len(whole) - len(piece) if found >= 0 else text.find(piece, start, end)
            if found < 0 or not piece:
                return None
            spans.append((start, found))
            start = found + len(piece)
        return [*spans, (start, end)]

    def to_opening(self, piece: str) -> str:
        """Without what the template puts between the opening and the content, as an empty thought."""
        return piece.removesuffix(self.generated_opening)

    def past_closing(self, piece: str) -> str:
        token = self.special_token.match(piece, len(piece) - len(piece.lstrip()))
        return piece[token.end() if token else len(shared_start(piece, self.closing)) :]

    def answers_by_prefixes(self, messages: list[Message], tools: Tools, text: str) -> list[Span]:
        """For a frame that depends on the answers, as a tool's reply may name the call."""
        spans = [(0, 0)]
        for index in (i for i, message in enumerate(messages) if is_answer(message)):
            before = self.render(messages[:index], tools, prompts=True)
            after = self.render(messages[: index + 1], tools).removesuffix(self.tail)
            # The turn may have moved, as when the tools are listed before the last question.
            lead = before if text.startswith(before) else before[-LEAD_CHARACTERS:]
            found = text.find(lead + after[len(before) :], 0 if lead == before else spans[-1][1])
            if not after.startswith(before) or found < 0:
                raise BadRecord(f"the chat template hides where message {index + 1} begins")
            spans.append((found + len(lead), found + len(lead) + len(after) - len(before)))
        return spans[1:]

    @property
    def tail(self) -> str:
        """What follows an answer's end-of-turn token."""
        return self.past_closing(self.closing)
