"""Reads a record's list of turns as OpenAI, ShareGPT and `datasets` spell it."""

from typing import Any

from .errors import BadRecord
from .messages import Message, is_plain, normalised_messages, objects_in, parsed

SPEAKERS = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing"), "assistant"),
    **dict.fromkeys(("observation", "function_response", "tool_response"), "tool"),
}
TRAINING_MARKS = ("weight", "loss", "train", "training")
TURN_KEYS = frozenset(
    ("role", "content", "from", "value", "tool_calls", "function_call", *TRAINING_MARKS)
)
MEANINGFUL_NULLS = ("default", "const")  # in a JSON schema


def present_fields(given: dict[str, Any], known: frozenset[str]) -> dict[str, Any]:
    """Without nulls, and with the known names in lower case."""
    fields = {key: value for key, value in given.items() if value is not None}
    for key in fields.keys() - known:
        if (name := key.strip().lower()) in known and name not in fields:
            fields[name] = fields.pop(key)
    return fields


def read_turns(value: object, field: str) -> list[Message]:
    """Normalised messages, in which a turn that is not trained on has the "weight" 0."""
    if isinstance(value, list) and value and all(map(is_plain, value)):
        return value
    turns = listed(value, f'"{field}" is')
    if isinstance(turns, list):
        turns = without_nulls(turns) if is_padded(turns) else turns
        turns = [read_turn(turn, number, field) for number, turn in enumerate(turns, 1)]
    return normalised_messages(turns, field)


def read_turn(given: object, number: int, field: str) -> object:
    try:
        turn = parsed(given, "is")
        return with_weight(as_openai(turn)) if isinstance(turn, dict) else turn
    except BadRecord as error:
        raise BadRecord(f'message {number} of "{field}" {error}') from None


def as_openai(given: dict[str, Any]) -> Message:
    turn = present_fields(given, TURN_KEYS)
    if "role" not in turn and isinstance(speaker := turn.pop("from", None), str):
        turn["role"] = SPEAKERS.get(speaker.lower(), speaker.lower())
    if "value" in turn and turn.setdefault("content", turn["value"]) != turn.pop("value"):
        raise BadRecord('has both "content" and "value"')
    if turn.get("role") == "function_call":
        turn |= {"role": "assistant", "tool_calls": calls_in(turn.pop("content", None))}
    for key in ("content", "tool_calls"):
        if isinstance(turn.get(key), dict) and (key, turn.get("role")) != ("content", "tool"):
            turn[key] = listed(turn[key], "")
    return turn


def calls_in(value: object) -> list[dict[str, Any]]:
    """ShareGPT holds one call, or a list of them, as JSON text."""
    subject = "is a function_call whose value is"
    calls = parsed(value, subject)
    functions = objects_in(calls if isinstance(calls, list) else [calls], subject)
    return [f if "function" in f else {"type": "function", "function": f} for f in functions]


def with_weight(turn: Message) -> Message:
    for key in TRAINING_MARKS:
        if turn.get(key) not in (None, 0, 1):
            raise BadRecord(f'has a "{key}" that is not 0, 1, true or false')
    marks = [turn.get(key) for key in (*TRAINING_MARKS, "label")]
    return turn | {"weight": 0} if 0 in marks else turn


def listed(value: object, subject: str) -> object:
    """A list that was held as JSON text, or as the struct of lists that a Sequence of dicts is."""
    value = parsed(value, subject)
    if not isinstance(value, dict):
        return value
    columns = {key: column for key, column in value.items() if column is not None}
    lengths = {len(column) if isinstance(column, list) else -1 for column in columns.values()}
    if len(lengths) != 1 or -1 in lengths:
        return value
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def is_padded(turns: object) -> bool:
    """Whether the turns came through Arrow, which pads each with nulls for all keys."""
    if not isinstance(turns, list) or len(turns) < 2 or not all(type(t) is dict for t in turns):
        return False
    are_alike = all(turn.keys() == turns[0].keys() for turn in turns)
    return are_alike and any(None in turn.values() for turn in turns)


def without_nulls(value: Any, kept: tuple[str, ...] = ()) -> Any:  # noqa: ANN401
    """In objects at any depth, except under the keys of `kept`."""
    if isinstance(value, dict):
        items = ((key, item) for key, item in value.items() if item is not None or key in kept)
        return {key: without_nulls(item, kept) for key, item in items}
    return [without_nulls(item, kept) for item in value] if isinstance(value, list) else value


def read_objects(value: object, field: str, has_padding: bool) -> list[dict[str, Any]]:
    """A record's tools or documents. Where they are JSON text, every null is meant."""
    subject = f'it has "{field}" that are'
    given = without_nulls(value, () if has_padding else MEANINGFUL_NULLS)
    objects = listed(given or [], subject) or []
    return objects_in([objects] if isinstance(objects, dict) else objects, subject)
