"""The tokenizer process behind TextCodec, for `braid sample`, `chat` and `serve`.

The first request has the tokenizer's files. Each later one has an "ask", and gets one reply, which
is a "refusal" if the request is at fault.
"""

import json
import re
from collections.abc import Callable

import tokenizers

from .errors import BadRecord
from .messages import Tools, normalised
from .omissions import omitted_message
from .protocol import Message, Reply, Requests
from .tokenizer import Tokenizer

FALLBACK_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
NO_TEMPLATE = (
    "this model has no chat template. Give it plain text with `braid sample` or at "
    "/v1/completions, or tune it on chats with data.chat_template set"
)


def byte_level_alphabet() -> dict[str, int]:
    """A visible byte is its own character, and the others have those from U+0100, in order."""
    characters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    visible = {character: ord(character) for character in characters if ord(character) < 256}
    others = sorted(set(range(256)) - set(visible.values()))
    return visible | dict(zip(characters[len(visible) :], others, strict=True))


def steps_of(decoder: Message) -> set[str]:
    return {decoder["type"]}.union(*map(steps_of, decoder.get("decoders", [])))


class TokenDecoder:
    """Finds what a token adds to a text, by decoding it beside a plain one.

    Only tokens that stand for raw bytes cannot be found so, since a decoder replaces those.
    """

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        decoder = backend.decoder
        self.decode: Callable[[list[str]], str] = decoder.decode if decoder else " ".join
        self.steps = steps_of(json.loads(decoder.__getstate__())) if decoder else set()
        self.alphabet = byte_level_alphabet()
        self.before = self.decode(["a"])
        self.after = self.decode(["a", "a"]).removeprefix(self.before)

    def spell(self, token: str) -> tuple[str, bytes, bytes]:
        """Returns the token's kind, its bytes within a text, and its bytes at a text's start."""
        if "ByteLevel" in self.steps:
            values = [self.alphabet.get(character, -1) for character in token]
            spelt = token.encode() if -1 in values else bytes(values)
            return "text", spelt, spelt
        fallback = FALLBACK_TOKEN.fullmatch(token) if "ByteFallback" in self.steps else None
        if fallback and not (byte := bytes.fromhex(fallback[1])).isascii():
            return "byte", byte, byte
        within = self.decode(["a", token, "a"]).removeprefix(self.before).removesuffix(self.after)
        at_start = self.decode([token, "a"]).removesuffix(self.after)
        return "byte" if fallback else "text", within.encode(), at_start.encode()


def token_table(tokenizer: Tokenizer, _request: Message) -> Message:
    """Each token's id and what `TokenDecoder.spell` gives, with the bytes in hexadecimal."""
    backend, decoder = tokenizer.backend, TokenDecoder(tokenizer.backend)
    special = {t.content for t in backend.get_added_tokens_decoder().values() if t.special}
    entries = []
    for token, number in backend.get_vocab().items():
        kind, within, at_start = (
            ("special", token.encode(), b"") if token in special else decoder.spell(token)
        )
        entries.append((number, kind, within.hex(), at_start.hex()))
    return {"tokens": entries}


def ids_within(tokenizer: Tokenizer, text: str, limit: int, adds_special: bool) -> Message:
    """No ids if a prefix has twice the limit, so that a huge text blocks no other request."""
    length = 16 * limit
    while True:
        ids = tokenizer.backend.encode(text[:length], add_special_tokens=adds_special).ids
        if length >= len(text):
            return {"ids": ids}
        if len(ids) > 2 * limit + 64:  # a word that is cut may have more tokens than the whole
            return {"ids": None}
        length *= 4


def encode(tokenizer: Tokenizer, request: Message) -> Message:
    return ids_within(tokenizer, request["text"], request["limit"], adds_special=True)


def check_template(tokenizer: Tokenizer, _request: Message) -> Message:
    if not tokenizer.templates:
        raise BadRecord(NO_TEMPLATE)
    return {}


def encode_chat(tokenizer: Tokenizer, request: Message) -> Message:
    check_template(tokenizer, request)
    messages, tools = normalised(request["messages"], request["tools"])
    variables = request["variables"] or {}
    if taken := sorted(variables.keys() & {"self", "messages", "tools", "add_generation_prompt"}):
        raise BadRecord(f"chat_template_kwargs cannot set {taken[0]}")

    def render(turns: list[Message], offered: Tools = tools) -> str:
        return tokenizer.render(turns, offered, add_generation_prompt=True, **variables)

    text = render(messages)
    if tools and text == render(messages, None):
        raise BadRecord("the chat template leaves out the tools, so the model would not see them")
    if omitted := omitted_message(render, messages, text):
        raise BadRecord(f"the chat template leaves out {omitted}, so the model would not see it")
    return ids_within(tokenizer, text, request["limit"], adds_special=False)


ANSWERS = {answer.__name__: answer for answer in (token_table, encode, check_template, encode_chat)}


def run(requests: Requests, reply: Reply) -> None:
    files = {name: bytes.fromhex(digits) for name, digits in next(requests)["files"].items()}
    tokenizer = Tokenizer(files, "the model's tokenizer")
    for request in requests:
        try:
            reply(ANSWERS[request["ask"]](tokenizer, request))
        except BadRecord as error:
            reply({"refusal": str(error)})
