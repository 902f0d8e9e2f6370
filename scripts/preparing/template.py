"""One chat template, and adapting messages to the form that it can render.

Templates differ in whether they take content parts, objects as a call's arguments or as its reply,
and the role "developer". Each is probed once, with a small conversation.
"""

import functools
import json
import re
from typing import Any

import jinja2

from .errors import BadRecord
from .messages import Message, Tools, text_of
from .sandbox import compile_template

SENTINEL = "Mark7c1f09e4"
QUESTION: Message = {"role": "user", "content": "?"}
PARAMETERS = {"type": "object", "properties": {}, "required": []}
TOOL = {"type": "function", "function": {"name": "f", "description": "", "parameters": PARAMETERS}}
CALL_ID = "a1b2c3d4e"  # Mistral's templates want nine characters


def calling(arguments: object) -> Message:
    call = {"id": CALL_ID, "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def conversation_with(message: Message) -> list[Message]:
    """The shortest valid conversation that has this message."""
    if message["role"] == "assistant":
        return [QUESTION, message]
    if message["role"] in ("tool", "ipython"):
        return [QUESTION, calling({}), message | {"tool_call_id": CALL_ID, "name": "f"}]
    return [message] if message["role"] == "user" else [message, QUESTION]


def with_parsed_arguments(call: dict[str, Any]) -> dict[str, Any]:
    if "function" in call:
        return call | {"function": with_parsed_arguments(call["function"])}
    arguments = call.get("arguments")
    if not isinstance(arguments, str):
        return call
    return call | {"arguments": json.loads(arguments.strip() or "{}", strict=False)}


def with_more_content(message: Message) -> Message:
    """No content becomes None, and None an empty text."""
    if "content" not in message:
        return message | {"content": None}
    return message | {"content": ""} if message["content"] is None else message


class Template:
    def __init__(self, source: str, special_tokens: dict[str, str], needs_tools: bool) -> None:
        self.source, self.special_tokens = source, special_tokens
        self.words = frozenset(re.findall(r"\w+", source))
        self.min_tools: Tools = [TOOL] if needs_tools else None
        self.takes_parts = functools.lru_cache(self.shows_parts)

    @functools.cached_property
    def compiled(self) -> jinja2.Template:
        return compile_template(self.source, {"documents": None, **self.special_tokens})

    def render(
        self, messages: list[Message], tools: Tools, prompts: bool, variables: dict[str, Any]
    ) -> str:
        variables = variables | {"tools": tools, "add_generation_prompt": prompts}
        return self.render_adapted([self.adapted(message) for message in messages], variables)

    def render_adapted(self, messages: list[Message], variables: dict[str, Any]) -> str:
        """Beside tool calls, some templates want no content, some None, and some an empty text."""
        try:
            return self.compiled.render(variables, messages=messages)
        except Exception as error:  # a template is a program, and may raise anything
            if any(message.get("content") is None for message in messages):
                return self.render_adapted([with_more_content(m) for m in messages], variables)
            raise BadRecord(f"the chat template refuses it: {error}") from error

    def adapted(self, message: Message) -> Message:
        if message["role"] == "developer" and not self.takes_developer:
            message = message | {"role": "system"}
        content = message.get("content")
        if (isinstance(content, list) and not self.takes_parts(message["role"])) or (
            isinstance(content, dict) and not self.takes_object_replies
        ):
            message = message | {"content": text_of(message)}
        if "tool_calls" in message and self.takes_objects:
            calls = [with_parsed_arguments(call) for call in message["tool_calls"]]
            message = message | {"tool_calls": calls}
        return message

    def probe(self, message: Message, variables: dict[str, Any] | None = None) -> str:
        """Empty if the template refuses it."""
        try:
            usual = {"tools": self.min_tools, "add_generation_prompt": False}
            return self.render_adapted(conversation_with(message), (variables or {}) | usual)
        except BadRecord:
            return ""

    def shows_parts(self, role: str) -> bool:
        """Whether it writes the text of every part, and not the list as Python or JSON spell it."""
        parts = [{"type": "text", "text": SENTINEL}] * 2
        text = self.probe({"role": role, "content": parts})
        return text.count(SENTINEL) >= len(parts) and f"'{SENTINEL}'" not in text.replace('"', "'")

    @functools.cached_property
    def takes_objects(self) -> bool:
        text = self.probe(calling({SENTINEL: 1}))
        return SENTINEL in text and str({SENTINEL: 1}) not in text

    @functools.cached_property
    def takes_object_replies(self) -> bool:
        return json.dumps({SENTINEL: 1}) in self.probe({"role": "tool", "content": {SENTINEL: 1}})

    @functools.cached_property
    def takes_developer(self) -> bool:
        return SENTINEL in self.probe({"role": "developer", "content": SENTINEL})
