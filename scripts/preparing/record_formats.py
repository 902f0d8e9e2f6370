"""Parses a record in any format: text, OpenAI, ShareGPT, Alpaca or prompt-completion."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .errors import BadRecord
from .messages import MEDIA_FIELDS, Message, Tools, parsed
from .settings import Settings
from .turns import is_padded, listed, present_fields, read_objects, read_turns, without_nulls

Fields = dict[str, Any]

TURN_FIELDS = ("messages", "conversations", "conversation")
SYSTEM_FIELDS = ("system", "system_prompt")
CONTEXT_FIELDS = frozenset((*SYSTEM_FIELDS, "tools", "functions", "documents"))
LABEL_FIELDS = ("label", "kto_tag")
VARIABLES_FIELD = "chat_template_kwargs"
# What some format trains on. Any other field is metadata.
CONTENT_FIELDS = CONTEXT_FIELDS.union(
    TURN_FIELDS,
    MEDIA_FIELDS,
    ("text", "prompt", "completion", "chosen", "rejected", "reasoning_content", "function_call"),
    ("instruction", "input", "context", "output", "response", "history"),
)
PROMPT_ALIASES = ("question", "query", "instruction", "input")  # in preference pairs
KNOWN_FIELDS = CONTENT_FIELDS.union(LABEL_FIELDS, PROMPT_ALIASES, [VARIABLES_FIELD])


@dataclass(slots=True)
class Conversation:
    messages: list[Message]
    prompt_length: int = 0  # so many messages are not trained on
    is_pair_of_texts: bool = False  # a prompt and its completion, which need no template
    is_negative: bool = False
    tools: Tools = None
    documents: list[dict[str, Any]] | None = None
    variables: dict[str, Any] = field(default_factory=dict)


def read_record(record: Fields, settings: Settings) -> tuple[str | Conversation, Fields]:
    """Also returns the fields that were not read."""
    fields = present_fields(record, frozenset() if settings.text_field else KNOWN_FIELDS)
    if not settings.text_field:
        if fields.get("chosen") or fields.get("rejected"):
            raise BadRecord(
                f"it is a preference pair, which needs {settings.option('pairs')}. To train only "
                'on the "chosen" answer, name it "completion" and remove the other'
            )
        if conversation := take_conversation(fields):
            if fields:
                conversation.is_negative = not take_label(fields, "completion" in record)
                take_context(conversation, fields, record)
            return conversation, fields
    key = settings.text_field or "text"
    if not isinstance(text := fields.pop(key, None), str):
        raise BadRecord(why_no_text(record, key, settings))
    return text, fields


def why_no_text(record: Fields, key: str, settings: Settings) -> str:
    if key in record:
        return f'"{key}" is {json.dumps(record[key], default=str)[:60]}, not text'
    wanted = (
        ""
        if settings.text_field
        else ', "messages", "prompt" and "completion", or "instruction" and "output"'
    )
    present = [name for name, value in record.items() if value is not None]
    return (
        f'it has no "{key}"{wanted}, but only {json.dumps(present[:20])[1:-1] or "{}"} '
        f"({settings.option('text_field')} names another)"
    )


def take_conversation(fields: Fields) -> Conversation | None:
    """Removes the fields that it reads."""
    for key in TURN_FIELDS:
        if fields.get(key) or (key in fields and len(CONTENT_FIELDS.intersection(fields)) == 1):
            return Conversation(read_turns(fields.pop(key), key))
    if "prompt" in fields and "completion" in fields:
        return completed(fields.pop("prompt"), fields.pop("completion"))
    if "instruction" in fields and not fields.get("text"):
        for key in ("output", "response"):
            if key in fields:
                return take_alpaca(fields, key)
    return None


def completed(prompt: object, completion: object) -> Conversation:
    if is_json_of_messages(prompt) and is_json_of_messages(completion):
        prompt, completion = parsed(prompt, ""), parsed(completion, "")
    given = turns_or_text(prompt, "prompt", "user")
    taught = turns_or_text(completion, "completion", "assistant")
    are_texts = isinstance(prompt, str) and isinstance(completion, str)
    return Conversation(given + taught, len(given), are_texts)


def is_json_of_messages(value: object) -> bool:
    if not isinstance(value, str) or not value.startswith("["):
        return False
    try:
        return bool(read_turns(value, ""))
    except BadRecord:
        return False


def turns_or_text(value: object, key: str, role: str) -> list[Message]:
    if value == [] and role == "user":
        return []
    return [{"role": role, "content": value}] if isinstance(value, str) else read_turns(value, key)


def take_alpaca(fields: Fields, answer: str) -> Conversation:
    """Dolly has "context" for "input", and "response" for "output"."""
    parts = [take_text(fields, key) for key in ("instruction", "input", "context")]
    conversation = completed("\n\n".join(filter(None, parts)), take_text(fields, answer))
    if history := read_history(fields.pop("history", None)):
        return Conversation(history + conversation.messages)
    return conversation


def take_text(fields: Fields, key: str) -> str:
    value = fields.pop(key, "")
    if isinstance(value, list | dict | bytes) and value:
        raise BadRecord(f'"{key}" is {json.dumps(value, default=str)[:60]}, not text')
    # pandas writes NaN for an empty cell.
    return "" if json.dumps(value, default=str) in ("NaN", "[]", "{}") else str(value)


def read_history(value: object) -> list[Message]:
    """Pairs of a question and its answer, or messages."""
    history = listed(value or [], '"history" is')
    if isinstance(history, list) and all(isinstance(p, list) and len(p) == 2 for p in history):
        turns = (zip(("user", "assistant"), pair, strict=True) for pair in history)
        history = [{"role": role, "content": text} for turn in turns for role, text in turn]
    return read_turns(history, "history") if history else []


def take_context(conversation: Conversation, fields: Fields, record: Fields) -> None:
    """Reads and removes what any format may have beside its turns."""
    if VARIABLES_FIELD in fields:
        conversation.variables = take_variables(fields)
    if CONTEXT_FIELDS.isdisjoint(fields):
        return
    take_system(conversation, fields)
    has_padding = any(is_padded(record.get(key)) for key in (*TURN_FIELDS, "prompt", "completion"))
    tools, functions, documents = (
        read_objects(fields.pop(key, None), key, has_padding)
        for key in ("tools", "functions", "documents")
    )
    tools += [{"type": "function", "function": function} for function in functions]
    conversation.tools, conversation.documents = tools or None, documents or None
    conversation.is_pair_of_texts &= len(conversation.messages) == 2 and not (tools or documents)


def take_label(fields: Fields, is_completion: bool) -> bool:
    """Whether the answer is a good one. In other formats, a number is often a class."""
    for key in LABEL_FIELDS:
        label = str(fields.get(key)).lower().removesuffix(".0")
        if label == "0" and key == "label" and not is_completion:
            raise BadRecord(
                'its "label" is 0, which may be a class or a bad answer: write false for a bad '
                "answer, and give a class another name"
            )
        if label in ("false", "0", "true", "1"):
            del fields[key]
            return label in ("true", "1")
    return True


def take_system(conversation: Conversation, fields: Fields) -> None:
    """Beside a system message of the conversation's own, the field stays unread."""
    for key in SYSTEM_FIELDS:
        if conversation.messages[0]["role"] != "system" and (system := fields.pop(key, None)):
            first = read_turns([{"role": "system", "content": system}], key)
            conversation.messages = first + conversation.messages
            conversation.prompt_length += 1


def take_variables(fields: Fields) -> dict[str, Any]:
    variables = parsed(fields.pop(VARIABLES_FIELD) or {}, f'"{VARIABLES_FIELD}" is')
    if not isinstance(variables, dict):
        raise BadRecord(f'"{VARIABLES_FIELD}" must be an object')
    given: dict[str, Any] = without_nulls(variables)
    for key in ("tools", "documents"):
        if key in given and not fields.get(key):
            fields[key] = given.pop(key)
    for key in given.keys() & {"messages", "tools", "documents"}:
        raise BadRecord(f'it has "{key}" both in "{VARIABLES_FIELD}" and beside it')
    return given


def texts_in(value: object) -> Iterator[str]:
    """The strings in a field, at any depth, without the names of speakers and of parts."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in ("role", "from", "type")]
    if isinstance(value, list):
        for item in value:
            yield from texts_in(item)
    elif isinstance(value, str | bytes):
        yield str(value).strip()
