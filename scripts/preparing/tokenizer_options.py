"""Loads the tokenizer with the settings' chat template and special tokens."""

import json
from pathlib import Path

from .errors import BadInput
from .settings import Settings
from .tokenizer import Tokenizer
from .tokenizer_files import named_templates

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
BUILT_IN_TEMPLATES = {"chatml": CONFIGS / "chatml.jinja", "plain": CONFIGS / "plain-chat.jinja"}
CHATML_TOKENS = ("<|im_start|>", "<|im_end|>")
MAX_TEMPLATE_LENGTH = 1 << 24


def load_tokenizer(settings: Settings) -> tuple[Tokenizer, list[str]]:
    """Also returns the special tokens that were added."""
    try:
        tokenizer = Tokenizer.from_folder(settings.tokenizer, settings.tokenizer_name)
    except BadInput as error:
        raise BadInput(f"{settings.option('tokenizer')}: {error}") from None
    wanted = settings.special_tokens
    if settings.chat_template:
        try:
            tokenizer.set_templates(read_templates(settings.chat_template))
        except BadInput as error:
            raise BadInput(f"{settings.option('chat_template')}: {error}") from None
        wanted += CHATML_TOKENS if settings.chat_template == "chatml" else ()
    return tokenizer, tokenizer.add_special_tokens(wanted)


def adopt_chatml(tokenizer: Tokenizer, settings: Settings) -> None:
    """For conversations, where a tokenizer has no template."""
    added = {token["content"] for token in tokenizer.added_tokens().values()}
    if not added.issuperset(CHATML_TOKENS):
        raise BadInput(
            f"conversations need a chat template, and '{tokenizer.name}' has none. Set "
            f"{settings.option('chat_template')} to chatml (which adds two tokens), to plain "
            "(which adds none), or to a Jinja file"
        )
    tokenizer.set_templates(read_templates("chatml"))


def read_templates(name: str) -> dict[str, str]:
    """A built-in, a Jinja file, or the chat_template of a JSON one."""
    path = BUILT_IN_TEMPLATES.get(name, Path(name))
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TEMPLATE_LENGTH + 1)
        if len(text) > MAX_TEMPLATE_LENGTH:
            raise BadInput(f"'{path}' has over {MAX_TEMPLATE_LENGTH:,} characters")
        given = json.loads(text).get("chat_template") if path.suffix.lower() == ".json" else text
    except FileNotFoundError:
        built_ins = " or ".join(BUILT_IN_TEMPLATES)
        raise BadInput(f"'{name[:200]}' is no file, and is not {built_ins}") from None
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        raise BadInput(f"cannot read '{path}': {error}") from None
    templates = named_templates(given)
    if not templates.get("default", "").strip():
        raise BadInput(f"'{path}' has no template")
    return templates
