"""Parses a preference pair: as text or as messages, with its prompt given or implicit."""

import os
from dataclasses import dataclass, replace

from .errors import BadRecord
from .messages import MEDIA_FIELDS, Message, parsed
from .omissions import ignored_field
from .record_formats import (
    KNOWN_FIELDS,
    PROMPT_ALIASES,
    TURN_FIELDS,
    Conversation,
    Fields,
    is_json_of_messages,
    take_context,
    texts_in,
    turns_or_text,
)
from .settings import Settings
from .turns import listed, present_fields, read_turns

Part = str | list[Message]

ANSWER_FIELDS = ("chosen", "rejected")
OPENING_ROLES = ("system", "developer", "user")


@dataclass(slots=True)
class TextPair:
    prompt: str
    chosen: str
    rejected: str
    is_implicit: bool = False  # the prompt is only what the two begin with


@dataclass(slots=True)
class ChatPair:
    """Each has the prompt, and then an answer."""

    chosen: Conversation
    rejected: Conversation


def read_pair(record: Fields, settings: Settings) -> tuple[TextPair | ChatPair, Fields]:
    """Also returns the fields that were not read."""
    fields = present_fields(record, KNOWN_FIELDS)
    missing = [key for key in ANSWER_FIELDS if key not in fields]
    if len(missing) == 1:
        raise BadRecord(f'its "{missing[0]}" is missing or null')
    if missing:
        other = "train.loss=next_token" if settings.in_config else "no --pairs"
        raise BadRecord(
            f'it has no "chosen" and "rejected", and {settings.option("pairs")} takes only '
            f"preference pairs (other records need {other})"
        )
    chosen, rejected = (read_part(fields.pop(key), key) for key in ANSWER_FIELDS)
    if has_own_prompt(chosen) or has_own_prompt(rejected):
        return chat_pair(*split_conversations(chosen, rejected), fields, record), fields
    prompt = take_prompt(fields)
    if not (isinstance(chosen, str) and isinstance(rejected, str)) or isinstance(prompt, list):
        return chat_pair(prompt, chosen, rejected, fields, record), fields
    if prompt is None:
        return split_texts(chosen, rejected), fields
    return TextPair(prompt, chosen, rejected), fields


def read_part(value: object, key: str) -> Part:
    if isinstance(value, str) and not is_json_of_messages(value):
        return value
    turns = listed(parsed(value, ""), "")
    return read_turns([turns] if isinstance(turns, dict) else turns, key)


def has_own_prompt(answer: Part) -> bool:
    return isinstance(answer, list) and answer[0]["role"] in OPENING_ROLES


def take_prompt(fields: Fields) -> Part | None:
    """ShareGPT's pairs have it as their "conversations"."""
    for key in ("prompt", *TURN_FIELDS):
        if key in fields:
            return read_part(fields.pop(key), key)
    for key in PROMPT_ALIASES:
        if fields.get(key):
            raise BadRecord(why_ignored(key))
    return None


def check_unread(unread: Fields, pair: TextPair | ChatPair, text: str) -> None:
    """Raises BadRecord for a field that may belong to the prompt, and that `text` lacks.

    Beside an implicit prompt that is any field of several words, for the two answers may begin
    alike by chance.
    """
    if key := ignored_field(unread, "", text):
        raise BadRecord(why_ignored(key))
    is_implicit = isinstance(pair, TextPair) and pair.is_implicit
    for key, value in unread.items():
        for piece in texts_in(value):
            if (key in PROMPT_ALIASES or (is_implicit and " " in piece)) and piece not in text:
                raise BadRecord(why_ignored(key))


def why_ignored(key: str) -> str:
    if key in MEDIA_FIELDS:
        return f'it has "{key}", and the model reads only text'
    return (
        f'its "{key}" would be ignored: remove it, or put it in the "prompt", which takes the chat '
        "template only if it is a list of messages"
    )


def split_texts(chosen: str, rejected: str) -> TextPair:
    """As TRL's extract_prompt, which leaves a space before the answers to them."""
    shared = os.path.commonprefix([chosen, rejected])
    if shared in (chosen, rejected):
        length = len(shared) - 1
    else:
        length = len(shared.removesuffix(" "))
    if length <= 0 and chosen != rejected:
        raise BadRecord('it has no "prompt", and its answers do not begin with the same text')
    return TextPair(chosen[:length], chosen[length:], rejected[length:], is_implicit=True)


def split_conversations(chosen: Part, rejected: Part) -> tuple[Part, Part, Part]:
    """The prompt is the turns that both begin with, but for the last of either."""
    if isinstance(chosen, str) or isinstance(rejected, str) or chosen[0] != rejected[0]:
        raise BadRecord('its "chosen" and "rejected" do not begin with the same message')
    turns = list(zip(chosen, rejected, strict=False))
    length = next((n for n, (one, other) in enumerate(turns) if one != other), len(turns) - 1)
    return chosen[:length], chosen[length:], rejected[length:]


def chat_pair(
    prompt: Part | None, chosen: Part, rejected: Part, fields: Fields, record: Fields
) -> ChatPair:
    if not prompt:
        raise BadRecord('its answers are messages, and it has no "prompt" for them to follow')
    given = turns_or_text(prompt, "prompt", "user")
    first = Conversation(given + turns_or_text(chosen, "chosen", "assistant"), len(given))
    take_context(first, fields, record)
    turns = first.messages[: first.prompt_length] + turns_or_text(rejected, "rejected", "assistant")
    return ChatPair(first, replace(first, messages=turns))
