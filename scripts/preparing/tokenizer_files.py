"""Reads what a tokenizer's files say beside tokenizer.json, with transformers' precedence."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken

from .errors import BadInput

TOKENIZER = "tokenizer.json"
CONFIG = "tokenizer_config.json"
TOKEN_MAP = "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
TEMPLATE = "chat_template.jinja"
TEMPLATE_JSON = "chat_template.json"
NAMED_TEMPLATES = "additional_chat_templates"
MODEL_CONFIG = "config.json"
VOCABULARIES = (
    *("vocab.json", "merges.txt", "vocab.txt"),
    *("tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
)
FILE_NAMES = (
    *(TOKENIZER, CONFIG, TOKEN_MAP, ADDED_TOKENS, TEMPLATE, TEMPLATE_JSON, MODEL_CONFIG),
    *VOCABULARIES,
)

GENERIC_CLASS = "PreTrainedTokenizerFast"
GENERIC_CLASSES = (GENERIC_CLASS, "PreTrainedTokenizer", "TokenizersBackend")
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# What transformers' classes take for the bos, eos, unk and pad tokens if the files do not say.
TOKEN_NAMES = ("bos_token", "eos_token", "unk_token", "pad_token")
CLASS_DEFAULTS = {
    "gpt2": ("<|endoftext|>", "<|endoftext|>", "<|endoftext|>", None),
    "gptneox": ("<|endoftext|>", "<|endoftext|>", "<|endoftext|>", None),
    "qwen2": (None, "<|endoftext|>", "<|endoftext|>", "<|endoftext|>"),
    "llama": ("<s>", "</s>", "<unk>", None),
    "gemma": ("<bos>", "<eos>", "<unk>", "<pad>"),
}


def read_folder(folder: Path) -> dict[str, bytes]:
    if not folder.is_dir():
        flaw = "is a file; give its folder" if folder.exists() else "is not there"
        raise BadInput(f"the tokenizer '{folder}' {flaw}")
    paths = [*(folder / name for name in FILE_NAMES), *folder.glob(f"{NAMED_TEMPLATES}/*.jinja")]
    try:
        return {str(p.relative_to(folder)): p.read_bytes() for p in paths if p.is_file()}
    except OSError as error:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}") from None


def token_text(value: object) -> str | None:
    """A token is given as its text, or as an object with flags."""
    text = value.get("content") if isinstance(value, dict) else value
    return text if isinstance(text, str) else None


def flagged_token(value: dict[str, Any]) -> AddedToken:
    return AddedToken(value["content"], **{f: value[f] for f in TOKEN_FLAGS if f in value})


def named_templates(value: object) -> dict[str, str]:
    """From a "chat_template": one text, or several with names."""
    if isinstance(value, list):
        value = {item.get("name"): item.get("template") for item in value if isinstance(item, dict)}
    named = value if isinstance(value, dict) else {"default": value}
    return {name: text for name, text in named.items() if isinstance(text, str) and text}


class TokenizerFiles:
    def __init__(self, contents: Mapping[str, bytes], name: str) -> None:
        self.contents, self.name = dict(contents), name
        self.config = self.object(CONFIG)
        token_map = self.object(TOKEN_MAP)
        is_current = "added_tokens_decoder" in self.config
        self.settings = token_map | self.config if is_current else self.config | token_map

    def flaw(self, file: str, reason: object) -> BadInput:
        return BadInput(f"cannot load {file} of '{self.name}': {reason}. Copy it again")

    def text(self, file: str) -> str:
        try:
            return self.contents[file].decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise self.flaw(file, error) from None

    def object(self, file: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        try:
            value = json.loads(self.text(file)) if file in self.contents else {}
        except (ValueError, RecursionError) as error:
            raise self.flaw(file, error) from None
        if not isinstance(value, dict):
            raise self.flaw(file, "it is not a JSON object")
        return value

    def templates(self) -> dict[str, str]:
        in_files = {
            "default" if file == TEMPLATE else Path(file).stem: self.text(file)
            for file in self.contents
            if file == TEMPLATE or file.startswith(f"{NAMED_TEMPLATES}/")
        }
        return (
            named_templates(in_files)
            or named_templates(self.config.get("chat_template"))
            or named_templates(self.object(TEMPLATE_JSON).get("chat_template"))
        )

    def special_tokens(self, backend: tokenizers.Tokenizer) -> dict[str, str]:
        """A null in the files means that there is none, whatever the class would take."""
        named = self.settings.get("extra_special_tokens")
        given = self.implied_tokens(backend) | self.settings
        given |= named if isinstance(named, dict) else {}
        texts = {key: token_text(value) for key, value in given.items() if key.endswith("_token")}
        return {key: text for key, text in texts.items() if text}

    def implied_tokens(self, backend: tokenizers.Tokenizer) -> dict[str, Any]:
        """By the class, and failing that by the ids of config.json."""
        model = self.object(MODEL_CONFIG)
        kind = str(self.config.get("tokenizer_class") or model.get("model_type"))
        family = kind.lower().partition("tokenizer")[0].replace("_", "")
        usual = zip(TOKEN_NAMES, CLASS_DEFAULTS.get(family, ()), strict=False)
        if found := {
            k: text for k, text in usual if text and backend.token_to_id(text) is not None
        }:
            return found
        # A generic class gives templates no bos_token, but a text still needs its end.
        added = backend.get_added_tokens_decoder()
        for key in ("eos_token",) if kind in GENERIC_CLASSES else TOKEN_NAMES:
            ids = model.get(f"{key}_id")
            number = ids[0] if isinstance(ids, list) and ids else ids
            if isinstance(number, int) and number in added:
                found[key] = added[number].content
        return found

    def extra_special_tokens(self) -> list[str]:
        """The unnamed special tokens, under transformers 4's key or 5's."""
        lists = (self.settings.get(f"{kind}_special_tokens") for kind in ("additional", "extra"))
        texts = (token_text(item) for items in lists if isinstance(items, list) for item in items)
        return [text for text in texts if text]

    def tokens_to_add(self, backend: tokenizers.Tokenizer) -> list[AddedToken]:
        """The added tokens of the other files, by id, unless tokenizer.json has them."""
        try:
            return self.numbered_tokens(backend)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise self.flaw("the added tokens", repr(error)) from None

    def numbered_tokens(self, backend: tokenizers.Tokenizer) -> list[AddedToken]:
        known = backend.get_added_tokens_decoder().values()
        if "added_tokens_decoder" in self.config:
            listed = sorted(self.config["added_tokens_decoder"].items(), key=lambda p: int(p[0]))
            tokens, alike = [flagged_token(value) for _, value in listed], set(map(repr, known))
            return [token for token in tokens if repr(token) not in alike]
        numbers, texts = self.object(ADDED_TOKENS), {token.content for token in known}
        special = {*self.special_tokens(backend).values(), *self.extra_special_tokens()}
        return [
            AddedToken(text, special=text in special, normalized=text not in special)
            for text in sorted(numbers.keys() - texts, key=lambda text: int(numbers[text]))
        ]
