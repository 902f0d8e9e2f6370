"""Detects content of a record that the chat template drops."""

from collections.abc import Callable
from typing import Any

from .chat import ChatTemplate, Span
from .errors import BadRecord
from .messages import MEDIA_FIELDS, Message, function_of, is_answer, parsed, text_of
from .record_formats import CONTENT_FIELDS, Conversation, Fields, texts_in
from .template import SENTINEL

Render = Callable[[list[Message]], str]

MIN_DISTINCT_LENGTH = 32  # a shorter text may be found by chance


def ignored_field(unread: Fields, read: str | Conversation, text: str) -> str | None:
    """A field with content that was not read, unless it only repeats what was."""
    for key, value in unread.items():
        if key not in CONTENT_FIELDS:
            continue
        if key == "text" and isinstance(read, Conversation) and isinstance(value, str):
            answers = (text_of(message) for message in read.messages if is_answer(message))
            if all(answer.strip() in value for answer in answers):  # it was rendered before
                continue
        if any(piece and (key in MEDIA_FIELDS or piece not in text) for piece in texts_in(value)):
            return key
    return None


def omitted_context(template: ChatTemplate, conversation: Conversation, text: str) -> str | None:
    """Names a tool list, document list or non-assistant message that `text` lacks."""
    messages, tools, documents = conversation.messages, conversation.tools, conversation.documents
    if tools and renders_alike(template, text, messages, None, documents):
        return 'its "tools"'
    if documents and renders_alike(template, text, messages, tools, None):
        return 'its "documents"'
    return omitted_message(renderer_of(template, conversation), messages, text)


def omitted_message(render: Render, messages: list[Message], text: str) -> str | None:
    """Names a non-assistant message that `text`, the rendered conversation, lacks."""
    others = {n: text_of(m).strip() for n, m in enumerate(messages) if not is_answer(m)}
    doubtful = [
        number
        for number, content in others.items()
        if content and (len(content) < MIN_DISTINCT_LENGTH or content not in text)
    ]
    for number in unshown(render, messages, doubtful):
        return f"its {messages[number]['role']} message (number {number + 1})"
    return None


def renderer_of(template: ChatTemplate, conversation: Conversation) -> Render:
    return lambda messages: template.render(messages, conversation.tools, conversation.documents)


def renders_alike(template: ChatTemplate, text: str, *context: Any) -> bool:  # noqa: ANN401
    try:
        return template.render(*context) == text
    except BadRecord:
        return False


def unshown(render: Render, messages: list[Message], numbers: list[int]) -> list[int]:
    """A template may quote or edit a message, so this probes with a sentinel after each."""
    if not numbers:
        return []
    marked = list(messages)
    for number in numbers:
        marked[number] = marked[number] | {
            "content": f"{text_of(marked[number])}{SENTINEL}{number}x"
        }
    text = render(marked)
    return [number for number in numbers if f"{SENTINEL}{number}x" not in text]


def omitted_answer(
    template: ChatTemplate, conversation: Conversation, text: str, spans: list[Span]
) -> str | None:
    messages = conversation.messages
    numbers = [number for number, message in enumerate(messages) if is_answer(message)]
    doubtful = []
    for number, (start, end) in zip(numbers, spans, strict=True):
        answer, shown = messages[number], text[start:end]
        if text_of(answer).rpartition("</think>")[2].strip() not in shown:
            doubtful.append(number)
        for call in answer.get("tool_calls", ()):
            if omitted := omitted_of_call(function_of(call), shown):
                return omitted
    for number in unshown(renderer_of(template, conversation), messages, doubtful):
        return f"the text of its answer (number {number + 1})"
    return None


def omitted_of_call(function: dict[str, Any], shown: str) -> str | None:
    """A template that knows no tools would teach the model to answer with nothing."""
    if function["name"] not in shown:
        return f"its call of {function['name']!r}"
    given = function.get("arguments")
    arguments = parsed(given.strip() or "{}", "") if isinstance(given, str) else given
    names = arguments if isinstance(arguments, dict) else ()
    if any(name.isascii() and name.isidentifier() and name not in shown for name in names):
        return f"the arguments of its call of {function['name']!r}"
    return None


def lacks_reasoning(answer: Message, shown: str) -> bool:
    content = text_of(answer)
    within = content.rpartition("</think>")[0].strip().removeprefix("<think>")
    apart = texts_in([answer.get("reasoning_content"), answer.get("thinking")])
    return any(reasoning.strip() not in shown for reasoning in (within, *apart))
