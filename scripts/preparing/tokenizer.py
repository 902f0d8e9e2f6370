"""A Hugging Face tokenizer with its chat templates, without transformers.

The ids are those of tokenizer.json, whatever class the other files name. It imports nothing heavy,
since a server waits for it.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken

from .errors import BadInput, BadRecord
from .messages import Message, Tools
from .template import Template
from .tokenizer_files import TOKENIZER, TokenizerFiles, read_folder
from .vocabularies import converted


class Tokenizer:
    """`special_tokens` maps such names as "eos_token" to their texts, and `templates` maps such
    names as "default" to theirs. Flawed files raise BadInput, which calls them `name`.
    """

    def __init__(self, files: Mapping[str, bytes], name: str = "the tokenizer") -> None:
        self.name = name
        self.files = TokenizerFiles(files if TOKENIZER in files else converted(files, name), name)
        self.backend = load_backend(self.files)
        self.tokens_in_file = self.added_tokens()
        self.special_tokens = self.files.special_tokens(self.backend)
        self.backend.add_tokens(self.files.tokens_to_add(self.backend))
        self.add_special_tokens([*self.special_tokens.values(), *self.files.extra_special_tokens()])
        self.templates: dict[str, Template] = {}
        self.set_templates(self.files.templates())

    @classmethod
    def from_folder(cls, folder: str | Path, name: str | None = None) -> "Tokenizer":
        return cls(read_folder(Path(folder)), name or str(folder))

    def added_tokens(self) -> dict[int, dict[str, Any]]:
        """By id, as tokenizer_config.json spells them."""
        flags = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
        return {
            number: {flag: getattr(token, flag) for flag in flags}
            for number, token in sorted(self.backend.get_added_tokens_decoder().items())
        }

    def add_special_tokens(self, texts: Iterable[str]) -> list[str]:
        """Returns the texts that were not yet added tokens."""
        known = {token.content for token in self.backend.get_added_tokens_decoder().values()}
        new = [text for text in dict.fromkeys(texts) if text and text not in known]
        self.backend.add_tokens([AddedToken(text, special=True, normalized=False) for text in new])
        return new

    def special_id(self, name: str) -> int | None:
        """The id of a named token, such as "eos_token"."""
        text = self.special_tokens.get(name)
        return self.backend.token_to_id(text) if text else None

    def set_templates(self, sources: Mapping[str, str]) -> None:
        self.templates = {
            name: Template(text, self.special_tokens, name == "tool_use")
            for name, text in sources.items()
        }

    def template_for(self, tools: Tools) -> Template:
        name = "tool_use" if tools is not None and "tool_use" in self.templates else "default"
        if name not in self.templates:
            raise BadRecord(
                f"'{self.name}' has no {'default ' * bool(self.templates)}chat template"
            )
        return self.templates[name]

    def render(
        self,
        messages: list[Message],
        tools: Tools = None,
        add_generation_prompt: bool = False,
        **template_kwargs: Any,  # noqa: ANN401
    ) -> str:
        """The text of `apply_chat_template`, for what `messages.normalised` returns.

        It has all its special tokens, so encode it with none added. Raises BadRecord.
        """
        template = self.template_for(tools)
        return template.render(messages, tools, add_generation_prompt, template_kwargs)


def load_backend(files: TokenizerFiles) -> tokenizers.Tokenizer:
    try:
        backend = tokenizers.Tokenizer.from_str(files.text(TOKENIZER))
    except BadInput:
        raise
    except Exception as error:  # the library raises no narrower kind
        raise files.flaw(TOKENIZER, error) from error
    backend.no_truncation()
    backend.no_padding()
    return backend
