"""The options of data preparation, and their names in messages."""

from dataclasses import dataclass
from pathlib import Path

# As a flag of prepare_data.py, and as a key of a config.
OPTIONS = {
    "tokenizer": ("--tokenizer", "model.tokenizer"),
    "chat_template": ("--chat-template", "data.chat_template"),
    "special_tokens": ("--special-tokens", "data.special_tokens"),
    "end_of_text": ("--end-of-text", "data.end_of_text"),
    "text_field": ("--text-field", 'an entry\'s "text_field"'),
    "max_length": ("--max-length", "data.sequence_length"),
    "pairs": ("--pairs", "train.loss=dpo"),
    "skips_bad_records": ("--skip-bad-records", "data.skip_bad_records=true"),
}


@dataclass(frozen=True)
class Settings:
    tokenizer: str | Path  # a folder
    tokenizer_name: str = ""  # for messages and the note; the folder's if empty
    chat_template: str | None = None  # a file's path, or a built-in's name
    special_tokens: tuple[str, ...] = ()
    end_of_text: str | None = None
    text_field: str | None = None
    max_length: int | None = None
    pairs: bool = False  # all records are preference pairs
    skips_bad_records: bool = False
    in_config: bool = False  # they come from a config, and the output is a cache's

    def __post_init__(self) -> None:
        object.__setattr__(self, "tokenizer_name", self.tokenizer_name or str(self.tokenizer))

    def option(self, field: str) -> str:
        """What the user would type to set that field."""
        return OPTIONS[field][self.in_config]
