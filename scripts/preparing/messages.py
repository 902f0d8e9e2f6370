"""Checks a conversation's messages, before and after a template has rendered them."""

import re
from typing import Any

from .errors import BadRecord

Message = dict[str, Any]

RECORD_FIELDS = (
    *("text", "messages", "system", "tools", "prompt", "completion"),
    *("conversations", "instruction", "input", "output"),  # ShareGPT's and Alpaca's
)
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
OTHER_NAMES_FOR_ASSISTANT = ("assistant", "gpt", "model", "bot", "ai")
REASONING = re.compile(r"<think>(.*?)</think>", re.DOTALL)


def is_answer(message: Message) -> bool:
    return bool(message["role"] == "assistant")


def checked_messages(value: object, field: str) -> list[Message]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRecord(f'"{field}" must be a list of {{"role": ..., "content": ...}}')
    return [checked(item, f'message {number} of "{field}"') for number, item in enumerate(value, 1)]


def checked(given: Message, name: str) -> Message:
    """Its content is text, or None beside tool calls. No other value is None."""
    message = {key: item for key, item in given.items() if item is not None}
    if "role" not in message and isinstance(speaker := message.pop("from", None), str):
        message |= {"role": SHAREGPT_ROLES.get(speaker, speaker), "content": message.get("value")}
    if message.get("weight", 1) not in (0, 1):
        raise BadRecord(f'{name} has a "weight" that is not the number 0 or 1')
    role, content = message.get("role"), message.get("content")
    if isinstance(content, list) and all(is_text_part(part) for part in content):
        content = "".join(part["text"] for part in content)
    only_calls = content is None and role == "assistant" and message.get("tool_calls")
    if not isinstance(role, str) or not (isinstance(content, str) or only_calls):
        raise BadRecord(f'{name} needs a "role" and text as "content"')
    if not isinstance(message.get("tool_calls") or [], list):
        raise BadRecord(f'{name} has "tool_calls" that are not a list')
    if role != "assistant" and role.strip().lower() in OTHER_NAMES_FOR_ASSISTANT:
        raise BadRecord(f'{name} has the role "{role}", and only "assistant" is trained on')
    return message | {"content": content}


def is_text_part(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def check_calls(answer: Message, rendered: str) -> None:
    """A template that knows no tools would teach the model to answer with nothing."""
    for call in answer.get("tool_calls") or []:
        function = call.get("function", call) if isinstance(call, dict) else None
        if isinstance(function, dict) and str(function.get("name", "")) not in rendered:
            raise BadRecord(f"the chat template leaves out its call of {function['name']!r}")


def left_out(messages: list[Message], text: str) -> str | None:
    """What the text lacks that the user would expect to find in it."""
    for message in messages:
        if message["role"] in ("system", "user") and message["content"].strip() not in text:
            return f"a {message['role']} message"
    last = messages[-1]
    within = REASONING.match(last["content"] or "")
    reasoning = within[1] if within else str(last.get("reasoning_content", ""))
    return "the last answer's reasoning" if reasoning.strip() not in text else None
