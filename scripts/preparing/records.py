"""Turns a record into the text that is tokenized, or refuses it."""

import functools
import json
from dataclasses import dataclass

from .chat import ChatTemplate, Span
from .chunks import Item
from .errors import BadInput, BadRecord
from .json_files import DECODER
from .messages import USUAL_ROLES, Message, is_answer, text_of
from .omissions import ignored_field, lacks_reasoning, omitted_answer, omitted_context
from .record_formats import CONTENT_FIELDS, VARIABLES_FIELD, Conversation, Fields, read_record
from .settings import Settings
from .stats import Stats
from .template import Template
from .tokenizer import Tokenizer
from .tokenizer_options import adopt_chatml
from .turns import TRAINING_MARKS

READ_KEYS = frozenset(
    ("role", "content", "tool_calls", "reasoning_content", "thinking", "reasoning", *TRAINING_MARKS)
)
TEMPLATE_CACHE_SIZE = 64


@dataclass(slots=True)
class Rendered:
    """A record as text. It has no `answers` if all of it is trained on."""

    text: str
    answers: list[Span]
    is_templated: bool = False  # then it has all its special tokens
    has_turn_ends: bool = True
    warnings: tuple[str, ...] = ()


class Renderer:
    def __init__(self, tokenizer: Tokenizer, settings: Settings) -> None:
        self.tokenizer, self.settings = tokenizer, settings
        self.has_template = bool(tokenizer.templates)
        self.chat_template = functools.lru_cache(TEMPLATE_CACHE_SIZE)(self.examine)

    def render(self, item: Item, stats: Stats) -> Rendered | None:
        """None if the record asks not to be trained on. Unread fields are counted in `stats`."""
        try:
            read, unread = read_record(
                parse(item) if isinstance(item, str) else item, self.settings
            )
            if isinstance(read, str):
                rendered = Rendered(read, [])
            elif read.is_negative:
                return None
            elif read.is_pair_of_texts and not self.has_template:
                rendered = joined(*map(text_of, read.messages))
            else:
                rendered = self.render_chat(read, stats)
            if unread:
                self.check_unread(unread, read, rendered.text)
                stats.note_unread(unread)
        except RecursionError:
            raise BadRecord("it is nested too deeply") from None
        return rendered

    def check_unread(self, unread: Fields, read: str | Conversation, text: str) -> None:
        if self.settings.text_field or not (key := ignored_field(unread, read, text)):
            return
        if isinstance(read, Conversation):
            raise BadRecord(f'its "{key}" would be ignored: move it into a message, or remove it')
        option = self.settings.option("text_field")
        raise BadRecord(f'its "{key}" would be ignored: to take only "text", set {option} to text')

    def examine(self, template: Template, variables: str) -> ChatTemplate:
        """`variables` are JSON, so that they can be a cache's key."""
        try:
            return ChatTemplate(self.tokenizer, template, json.loads(variables))
        except BadRecord as error:
            if variables != "{}":
                raise
            raise BadInput(f"with one question and one answer, {error}") from None

    def template_of(self, conversation: Conversation) -> ChatTemplate:
        if not self.tokenizer.templates:
            adopt_chatml(self.tokenizer, self.settings)
        variables = conversation.variables
        return self.chat_template(
            self.tokenizer.template_for(conversation.tools),
            json.dumps(variables, default=str) if variables else "{}",
        )

    def render_prompt(self, conversation: Conversation) -> str:
        """With the generation prompt."""
        messages = conversation.messages[: conversation.prompt_length]
        template = self.template_of(conversation)
        return template.render(messages, conversation.tools, conversation.documents, prompts=True)

    def render_chat(self, conversation: Conversation, stats: Stats) -> Rendered:
        messages, variables = conversation.messages, conversation.variables
        counts = [
            number >= conversation.prompt_length and message.get("weight") != 0
            for number, message in enumerate(messages)
            if message["role"] == "assistant"
        ]
        if not any(counts):
            raise BadRecord('it has no answer to train on: a message whose "role" is "assistant"')
        template = self.template_of(conversation)
        found = template.find_answers(messages, conversation.tools, conversation.documents)
        warnings = self.template_warnings(template) + content_warnings(template, messages)
        if not found.is_verbatim:
            warnings += self.check_shown(template, conversation, found.text, found.spans)
        if variables or max(map(len, messages)) > 2:
            stats.note_unread(unread_keys(conversation, template.template))
        answers = [span for span, count in zip(found.spans, counts, strict=True) if count]
        return Rendered(found.text, answers, True, template.ends_answers, warnings)

    def template_warnings(self, template: ChatTemplate) -> tuple[str, ...]:
        if template.false_tokens:
            names, option = " ".join(template.false_tokens), self.settings.option("special_tokens")
            lack = f"the tokenizer has no token {names} ({option} adds tokens)"
            return (f"{lack}, so the chat template wrote plain text",)
        if not template.ends_answers:
            return ("the chat template has no token that ends the last answer",)
        return ()

    def check_shown(
        self, template: ChatTemplate, conversation: Conversation, text: str, spans: list[Span]
    ) -> tuple[str, ...]:
        """Raises if the template drops content, or warns if templates are made to drop that."""
        answers = zip(filter(is_answer, conversation.messages), spans, strict=True)
        stripped = [m for m, (start, end) in answers if lacks_reasoning(m, text[start:end])]
        omitted = omitted_answer(template, conversation, text, spans)
        omitted = omitted or omitted_context(template, conversation, text)
        if stripped and stripped[-1] is conversation.messages[-1]:
            omitted = omitted or "the last answer's reasoning"
        if omitted:
            raise BadRecord(
                f"the chat template leaves out {omitted}: take that out of the record, or set "
                f"{self.settings.option('chat_template')} to one that has it"
                + ("" if "documents" in omitted else ", as chatml does")
            )
        names = (str(m.get("name", "")) for m in conversation.messages if m["role"] != "tool")
        lacks = {
            "an earlier answer's reasoning": bool(stripped),
            'a message\'s "name"': any(name not in text for name in names),
        }
        return tuple(f"the chat template leaves out {what}" for what in lacks if lacks[what])


def joined(prompt: str, completion: str) -> Rendered:
    return Rendered(prompt + completion, [(len(prompt), len(prompt + completion))])


def content_warnings(template: ChatTemplate, messages: list[Message]) -> tuple[str, ...]:
    warnings: tuple[str, ...] = ()
    if any(message["role"] not in USUAL_ROLES for message in messages):
        warnings += (f"a role is none of {', '.join(USUAL_ROLES)}",)
    if template.special_token.search("\n".join(map(text_of, messages))):
        warnings += ("a special token's text became that token",)
    return warnings


def unread_keys(conversation: Conversation, template: Template) -> list[str]:
    """The messages' keys and the variables that the template never names, if they are metadata."""
    keys = {key for message in conversation.messages for key in message} - READ_KEYS
    for key in CONTENT_FIELDS.intersection(keys) - template.words:
        if any(message.get(key) for message in conversation.messages):
            raise BadRecord(f'a message\'s "{key}" would be ignored: move it into its "content"')
    owners = {f"messages.{key}": key for key in sorted(keys)}
    owners |= {f"{VARIABLES_FIELD}.{key}": key for key in conversation.variables}
    return [name for name, key in owners.items() if key not in template.words]


def parse(text: str) -> Fields:
    try:
        record = DECODER.decode(text)
    except json.JSONDecodeError as error:
        reason, found = error.msg.removesuffix(" at"), text[error.pos : error.pos + 30]
        raise BadRecord(f"it is not JSON: {reason} at column {error.colno}, {found!r}") from None
    except (RecursionError, ValueError) as error:
        raise BadRecord(f"it cannot be read as JSON: {error}") from None
    if not isinstance(record, dict):
        raise BadRecord(f"it is not a JSON object, but {text[:60]}")
    return record
