"""Writes PREFIX.tokenizer: the source's files, changed only where the tokenizer was.

Both transformers 4 and 5 load it, and it gives them the tokens and the template that were used.
"""

import json
from pathlib import Path
from typing import Any

from .tokenizer import Tokenizer
from .tokenizer_files import (
    ADDED_TOKENS,
    CONFIG,
    GENERIC_CLASS,
    MODEL_CONFIG,
    NAMED_TEMPLATES,
    TEMPLATE,
    TEMPLATE_JSON,
    TOKEN_MAP,
    TOKENIZER,
    named_templates,
    token_text,
)

Objects = dict[str, dict[str, Any]]


def save_tokenizer(tokenizer: Tokenizer, folder: Path, end_of_text: int | None) -> None:
    files = with_template(tokenizer, tokenizer.files.contents)
    objects = {CONFIG: portable_config(tokenizer)}
    if tokenizer.added_tokens() != tokenizer.tokens_in_file:
        objects = with_added_tokens(tokenizer, objects[CONFIG])
    # Braid takes the special tokens of an export from here.
    ids = {"bos_token_id": tokenizer.special_id("bos_token"), "eos_token_id": end_of_text}
    files[MODEL_CONFIG] = (json.dumps(ids) + "\n").encode()
    for name, value in objects.items():
        if value != tokenizer.files.object(name):
            files[name] = (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def sole_template(tokenizer: Tokenizer) -> dict[str, str]:
    """Empty if there is none, or there are several with names."""
    sources = {name: template.source for name, template in tokenizer.templates.items()}
    return sources if list(sources) == ["default"] else {}


def with_template(tokenizer: Tokenizer, files: dict[str, bytes]) -> dict[str, bytes]:
    if not (sole := sole_template(tokenizer)):
        return dict(files)
    kept = {name: text for name, text in files.items() if not name.startswith(NAMED_TEMPLATES)}
    if named_templates(tokenizer.files.object(TEMPLATE_JSON).get("chat_template")) != sole:
        kept.pop(TEMPLATE_JSON, None)
    return kept | {TEMPLATE: sole["default"].encode()}


def portable_config(tokenizer: Tokenizer) -> dict[str, Any]:
    """With nothing left to the model's type, no other template, and transformers 4's spellings."""
    config = dict(tokenizer.files.config)
    for key, text in tokenizer.special_tokens.items():
        if token_text(config.get(key)) != text:
            config[key] = text
    sole = sole_template(tokenizer)
    if sole and named_templates(config.get("chat_template")) not in (sole, {}):
        del config["chat_template"]
    if config.get("tokenizer_class") in (None, "TokenizersBackend"):
        config["tokenizer_class"] = GENERIC_CLASS
        config.setdefault("model_input_names", ["input_ids", "attention_mask"])
    if isinstance(config.get("extra_special_tokens"), list):
        del config["extra_special_tokens"]
        config["additional_special_tokens"] = tokenizer.files.extra_special_tokens()
    return config


def with_added_tokens(tokenizer: Tokenizer, config: dict[str, Any]) -> Objects:
    """Every file that lists added tokens, with all of them."""
    files, added = tokenizer.files, tokenizer.added_tokens()
    new = [token for number, token in added.items() if number not in tokenizer.tokens_in_file]
    named = tokenizer.special_tokens.values()
    unnamed = [t["content"] for t in new if t["special"] and t["content"] not in named]
    extra = list(dict.fromkeys(files.extra_special_tokens() + unnamed))
    listed = {"additional_special_tokens": extra} if extra else {}
    numbered = [{"id": number} | token for number, token in added.items()]
    objects = {
        TOKENIZER: files.object(TOKENIZER) | {"added_tokens": numbered},
        CONFIG: config | listed | {"added_tokens_decoder": {str(n): t for n, t in added.items()}},
    }
    if TOKEN_MAP in files.contents:
        objects[TOKEN_MAP] = files.object(TOKEN_MAP) | listed
    if files.contents.keys() & {ADDED_TOKENS, "tokenizer.model"}:
        learned = tokenizer.backend.get_vocab_size(with_added_tokens=False)
        objects[ADDED_TOKENS] = {t["content"]: n for n, t in added.items() if n >= learned}
    return objects
