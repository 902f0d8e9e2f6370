"""Turns a record into the text that is tokenized."""

import functools
import itertools
import json
import re
from dataclasses import dataclass
from typing import Any

from .chat import ChatTemplate, Span
from .choices import adopt_chatml
from .errors import BadInput, BadRecord
from .messages import Message, function_of, is_answer, normalised_messages, text_of
from .settings import Settings
from .tokenizer import Tokenizer

SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
REASONING = re.compile(r"<think>(.*?)</think>", re.DOTALL)
USUAL_ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")


@dataclass
class Rendered:
    """A record as text. `answers` is None if all of it is trained on."""

    text: str
    answers: list[Span] | None = None
    has_its_special_tokens: bool = False
    doubt: str | None = None


class Renderer:
    def __init__(self, tokenizer: Tokenizer, settings: Settings) -> None:
        self.tokenizer, self.settings, self.text_field = tokenizer, settings, settings.text_field
        self.has_template = bool(tokenizer.templates)

    @functools.cached_property
    def template(self) -> ChatTemplate:
        if not self.has_template:
            adopt_chatml(self.tokenizer, self.settings)
        try:
            return ChatTemplate(self.tokenizer)
        except BadRecord as error:
            raise BadInput(f"with one question and one answer, {error}") from None

    def render(self, item: str | dict[str, Any]) -> Rendered:
        """Takes a line of JSON, or a row."""
        record = self.render_fields(parse(item) if isinstance(item, str) else item)
        check_unicode(record.text)
        return record

    def render_fields(self, record: dict[str, Any]) -> Rendered:
        fields = {key: value for key, value in record.items() if value is not None}
        key = self.text_field
        for field in ("messages", "conversations"):
            if not key and field in fields:
                return self.render_chat([], checked_messages(fields[field], field), fields)
        if not key and "prompt" in fields and "completion" in fields:
            return self.render_completion(fields)
        if not key and "text" not in fields and "instruction" in fields and "output" in fields:
            parts = (str(fields[name]) for name in ("instruction", "input") if fields.get(name))
            return self.render_completion(
                fields | {"prompt": "\n\n".join(parts), "completion": fields["output"]}
            )
        key = key or "text"
        if key not in record:
            wanted = "" if self.text_field else ', "messages", or "prompt" and "completion"'
            raise BadRecord(
                f'it has no "{key}"{wanted}, but only {json.dumps(list(record))[1:-1] or "{}"} '
                f"({self.settings.option('text_field')} names another)"
            )
        if not isinstance(record[key], str):
            raise BadRecord(f'"{key}" is {json.dumps(record[key], default=str)[:60]}, not text')
        return Rendered(record[key])

    def render_completion(self, fields: dict[str, Any]) -> Rendered:
        prompt, completion = fields["prompt"], fields["completion"]
        are_texts = isinstance(prompt, str) and isinstance(completion, str)
        if are_texts and not self.has_template:
            return Rendered(prompt + completion, [(len(prompt), len(prompt + completion))])

        def messages(key: str, role: str) -> list[Message]:
            value = fields[key]
            listed = [{"role": role, "content": value}] if isinstance(value, str) else value
            return checked_messages(listed, key)

        return self.render_chat(
            messages("prompt", "user"), messages("completion", "assistant"), fields
        )

    def render_chat(
        self, given: list[Message], taught: list[Message], fields: dict[str, Any]
    ) -> Rendered:
        """Only the answers among `taught` count, and of those none whose "weight" is 0."""
        counts = [False for message in given if is_answer(message)]
        counts += [message.get("weight") != 0 for message in taught if is_answer(message)]
        if not any(counts):
            raise BadRecord('it has no answer to train on: a message whose "role" is "assistant"')
        tools = fields.get("tools") or []
        tools = parse_json(tools) if isinstance(tools, str) else tools
        if not isinstance(tools, list):
            raise BadRecord('"tools" must be a list')
        messages = given + taught
        if fields.get("system") and messages[0]["role"] != "system":
            messages[:0] = checked_messages(
                [{"role": "system", "content": fields["system"]}], "system"
            )
        text, spans = self.template.text_and_answers(messages, tools or None)
        for answer, (start, end) in zip(filter(is_answer, messages), spans, strict=True):
            check_calls(answer, text[start:end])
        answers = list(itertools.compress(spans, counts))
        return Rendered(
            text, answers, has_its_special_tokens=True, doubt=self.doubt(messages, text)
        )

    def doubt(self, messages: list[Message], text: str) -> str | None:
        if any(message["role"] not in USUAL_ROLES for message in messages):
            return f"a role is none of {', '.join(USUAL_ROLES)}"
        if lacking := left_out(messages, text):
            return f"the chat template leaves out {lacking}"
        if any(self.template.special_token.search(text_of(m)) for m in messages):
            return "a special token's text became that token"
        if not self.template.ends_answers:
            return "the chat template has no token that ends the last answer"
        return None


def checked_messages(value: object, field: str) -> list[Message]:
    if isinstance(value, list):
        value = [from_sharegpt(item) if isinstance(item, dict) else item for item in value]
    return normalised_messages(value, field)


def from_sharegpt(message: Message) -> Message:
    if message.get("weight") not in (None, 0, 1):
        raise BadRecord('a message has a "weight" that is not the number 0 or 1')
    if message.get("role") or not isinstance(speaker := message.get("from"), str):
        return message
    return message | {"role": SHAREGPT_ROLES.get(speaker, speaker), "content": message.get("value")}


def check_calls(answer: Message, rendered: str) -> None:
    """A template that knows no tools would teach the model to answer with nothing."""
    for call in answer.get("tool_calls", []):
        if (name := function_of(call)["name"]) not in rendered:
            raise BadRecord(f"the chat template leaves out its call of {name!r}")


def left_out(messages: list[Message], text: str) -> str | None:
    """What the text lacks that the user would expect to find in it."""
    for message in messages:
        if message["role"] in ("system", "user") and text_of(message).strip() not in text:
            return f"a {message['role']} message"
    last = messages[-1]
    within = REASONING.match(text_of(last))
    reasoning = within[1] if within else str(last.get("reasoning_content", ""))
    return "the last answer's reasoning" if reasoning.strip() not in text else None


def parse_json(text: str) -> object:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise BadRecord(f"it is not JSON: {error.msg} at column {error.colno}") from None
    except (RecursionError, ValueError) as error:
        raise BadRecord(f"it cannot be read as JSON: {error}") from None


def parse(line: str) -> dict[str, Any]:
    record = parse_json(line)
    if not isinstance(record, dict):
        raise BadRecord(f"it is not a JSON object, but {line[:60]}")
    return record


def check_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BadRecord("it is not UTF-8, or has half of a \\u surrogate pair") from None
