"""Makes the tokenizer.json of a tokenizer that has only older files. It needs transformers."""

import importlib.util
import json
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .errors import BadInput
from .packages import install_command
from .tokenizer_files import CONFIG, FILE_NAMES, TOKENIZER, VOCABULARIES, TokenizerFiles


def converted(files: Mapping[str, bytes], name: str) -> dict[str, bytes]:
    """The files with a tokenizer.json, and with the special tokens that their class implies."""
    found = [file for file in VOCABULARIES if file in files]
    if not found:
        raise BadInput(f"'{name}' has no {TOKENIZER}, and no other tokenizer's files")
    is_sentencepiece = any(file.endswith(".model") for file in found)
    packages = ["transformers", *(["sentencepiece", "protobuf"] if is_sentencepiece else [])]
    needs = f"'{name}' has {found[0]} and no {TOKENIZER}. To convert it: "
    if not importlib.util.find_spec("transformers"):
        raise BadInput(needs + install_command(*packages))
    try:
        text, special_tokens = convert(files)
    except Exception as error:  # transformers has many kinds
        reason = str(error).strip().partition("\n")[0]
        raise BadInput(
            f"{needs}{install_command(*packages)}. Here that failed: {reason}"
        ) from error
    config = TokenizerFiles(files, name).config
    made = {TOKENIZER: text.encode()}
    if special_tokens.keys() - config.keys():
        made[CONFIG] = json.dumps(special_tokens | config, indent=2).encode()
    return {**files, **made}


def convert(files: Mapping[str, bytes]) -> tuple[str, dict[str, object]]:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]  # spares seconds of importing
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as folder:
        for file in files.keys() & FILE_NAMES:
            Path(folder, file).write_bytes(files[file])
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    backend = tokenizer.backend_tokenizer
    if not backend.encode("a", add_special_tokens=False).ids:
        raise ValueError("the vocabulary is empty")
    return backend.to_str(), dict(tokenizer.special_tokens_map)
