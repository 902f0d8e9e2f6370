"""Checks messages and tools as OpenAI's API spells them, and gives them one form for templates."""

import json
import re
from typing import Any

from .errors import BadRecord

Message = dict[str, Any]
Tools = list[dict[str, Any]] | None

TEXT_PARTS = ("text", "input_text", "output_text")
PART_TYPES = re.compile("text|refusal|image|audio|video")
MEDIA_FIELDS = frozenset(("image", "images", "audio", "audios", "video", "videos"))
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
ASSISTANT_ALIASES = ("gpt", "chatgpt", "model", "bot", "ai")
PLAIN_ROLES = ("user", "assistant", "system")
USUAL_ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")


def normalised(messages: object, tools: object = None) -> tuple[list[Message], Tools]:
    """What `Tokenizer.render` takes, in training and in serving alike. Raises BadRecord."""
    return normalised_messages(messages, "messages"), normalised_tools(tools)


def normalised_messages(value: object, field: str) -> list[Message]:
    """No value is None. Content is text, text parts, a tool's object, or absent beside calls."""
    if not isinstance(value, list) or not value:
        raise BadRecord(f'"{field}" must be a list of {{"role": ..., "content": ...}}')
    messages: list[Message] = []
    try:
        for item in value:
            messages.append(item if is_plain(item) else normalised_message(item))
    except BadRecord as error:
        raise BadRecord(f'message {len(messages) + 1} of "{field}" {error}') from None
    return messages


def normalised_tools(value: object) -> Tools:
    return objects_in(value, 'it has "tools" that are') or None if value else None


def is_answer(message: Message) -> bool:
    return bool(message["role"] == "assistant")


def text_of(message: Message) -> str:
    """Parts are joined as vLLM joins them."""
    content = message.get("content", "")
    if isinstance(content, str):
        return content
    if isinstance(content, dict):
        return json.dumps(content, ensure_ascii=False, default=str)
    return "\n".join(part["text"] for part in content)


def is_list_of_parts(value: object) -> bool:
    """Tells content parts from a list that a tool has returned."""
    if not isinstance(value, list) or not value:
        return False
    return all(
        isinstance(part, dict) and PART_TYPES.search(str(part.get("type"))) for part in value
    )


def function_of(call_or_tool: dict[str, Any]) -> dict[str, Any]:
    function = call_or_tool.get("function")
    return function if isinstance(function, dict) else call_or_tool


def is_plain(item: object) -> bool:
    """The fast path: a common role with string content, and nothing else."""
    return (
        isinstance(item, dict)
        and len(item) == 2
        and item.get("role") in PLAIN_ROLES
        and isinstance(item.get("content"), str)
    )


def normalised_message(item: object) -> Message:
    if not isinstance(item, dict):
        raise BadRecord('is not {"role": ..., "content": ...}')
    message = {key: value for key, value in item.items() if value is not None}
    for field in MEDIA_FIELDS.intersection(message):
        if message[field]:
            raise BadRecord(f'has "{field}", and the model reads only text')
    message["role"] = normalised_role(message.get("role"))
    if calls := take_calls(message):
        message["tool_calls"] = calls
    if refusal := message.pop("refusal", None):
        if message.get("content"):
            raise BadRecord('has both "content" and a "refusal"')
        message["content"] = refusal
    if calls and not is_answer(message):
        raise BadRecord('has "tool_calls", and is not the assistant\'s')
    if "content" in message or not calls:
        message["content"] = normalised_content(message.get("content"), message["role"])
    return with_reasoning(message)


def normalised_content(content: object, role: str) -> object:
    is_reply = role in ("tool", "ipython") and content is not None
    if isinstance(content, str) or (is_reply and isinstance(content, dict)):
        return content
    if is_reply and not is_list_of_parts(content):
        return json.dumps(content, ensure_ascii=False, default=str)
    if not isinstance(content, list):
        raise BadRecord('needs a "role" and text as "content"')
    return [text_part(part) for part in content]


def normalised_role(role: object) -> str:
    if not isinstance(role, str):
        raise BadRecord('needs a "role" and text as "content"')
    name = role.strip().lower()
    if name in ASSISTANT_ALIASES:
        raise BadRecord(f'has the role "{role}", and only "assistant" is the model\'s')
    return "tool" if name == "function" else name if name in USUAL_ROLES else role


def text_part(part: object) -> dict[str, str]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not isinstance(part, dict):
        raise BadRecord('has a part of its "content" that is not {"type": "text", "text": ...}')
    kind = part.get("type") or next((key for key in part if part[key] is not None), "text")
    text = part.get("refusal" if kind == "refusal" else "text")
    if kind not in (*TEXT_PARTS, "refusal"):
        raise BadRecord(f'has a part of the type "{kind}", and the model reads only text')
    if not isinstance(text, str):
        raise BadRecord('has a part of its "content" with no "text"')
    return {"type": "text", "text": text}


def take_calls(message: Message) -> list[dict[str, Any]]:
    """Removes "tool_calls" and the older "function_call", and returns the calls of both."""
    calls = objects_in(message.pop("tool_calls", None) or [], 'has "tool_calls" that are')
    if older := message.pop("function_call", None):
        [function] = objects_in([older], 'has a "function_call" that is')
        calls.append({"type": "function", "function": function})
    return [checked_call(call) for call in calls]


def checked_call(given: dict[str, Any]) -> dict[str, Any]:
    call = {key: value for key, value in given.items() if value is not None}
    function = call.get("function", call)
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise BadRecord('has a tool call with no "name"')
    arguments = function.get("arguments")
    if isinstance(arguments, str) and arguments.strip():
        parsed(arguments, f'calls "{function["name"]}" with "arguments" that are')
    return call


def with_reasoning(message: Message) -> Message:
    """Under both of the names that templates read, as transformers gives it."""
    for field in REASONING_FIELDS:
        if field in message:
            return {"thinking": message[field], **message, "reasoning_content": message[field]}
    return message


def objects_in(value: object, subject: str) -> list[dict[str, Any]]:
    """A list of objects, of which the whole or each one may be JSON text."""
    value = parsed(value, subject)
    items = [parsed(item, subject) for item in value] if isinstance(value, list) else [None]
    objects = [item for item in items if isinstance(item, dict)]
    if len(objects) < len(items):
        raise BadRecord(f"{subject} not a list of objects")
    return objects


def parsed(value: object, subject: str) -> object:
    """The value that a text holds as JSON. Any other is returned as it is."""
    try:
        return json.loads(value, strict=False) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise BadRecord(f"{subject} not JSON ({error})") from None
