"""Detects text that the tokenizer would map to its unknown token, or drop."""

from array import array

from tokenizers.models import BPE, Unigram

from .chat import any_of
from .tokenizer import Tokenizer
from .tokenizer_files import TOKENIZER

Unknown = tuple[int, str]  # where it is in the text, and what is wrong


class UnknownTokens:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.backend, model = tokenizer.backend, tokenizer.backend.model
        self.added_token = any_of(token["content"] for token in tokenizer.added_tokens().values())
        self.unknown_id: int | None
        if isinstance(model, Unigram):
            self.unknown_id = tokenizer.files.object(TOKENIZER)["model"].get("unk_id")
        else:
            self.unknown_id = model.unk_token and self.backend.token_to_id(model.unk_token)
        self.may_drop = isinstance(model, BPE) and self.unknown_id is None
        self.kept: set[str] = set()
        self.kept_ascii = bytes(code for code in range(128) if not self.drops(chr(code)))

    def drops(self, character: str) -> bool:
        """BPE without an unknown token passes over a symbol that it lacks."""
        if not self.may_drop:
            return False
        normalizer, splitter = self.backend.normalizer, self.backend.pre_tokenizer
        text = normalizer.normalize_str(character) if normalizer else character
        symbols = "".join(word for word, _ in splitter.pre_tokenize_str(text)) if splitter else text
        return not all(map(self.backend.model.tokenize, symbols))

    def find(self, text: str, ids: "array[int]") -> Unknown | None:
        if self.unknown_id is not None and self.unknown_id in ids:
            return self.first_unk(text)
        if self.may_drop and (rest := text.encode().translate(None, self.kept_ascii)):
            new = set(rest.decode()) - self.kept
            dropped = set(filter(self.drops, new))
            self.kept |= new - dropped
            if dropped and (found := self.first_dropped(text, dropped)):
                return found
        if not ids and text.strip():
            return 0, f"the tokenizer makes no token of {text[:30]!r}"
        return None

    def first_unk(self, text: str) -> Unknown | None:
        """The unknown token's own text is no loss."""
        encoding = self.backend.encode(text, add_special_tokens=False)
        for number, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if number == self.unknown_id and text[start:end].strip() != self.backend.id_to_token(
                number
            ):
                return start, f"the tokenizer makes its unknown token of {text[start:end][:30]!r}"
        return None

    def first_dropped(self, text: str, dropped: set[str]) -> Unknown | None:
        """Within an added token, a character needs no token of its own."""
        for match in any_of(dropped).finditer(text):
            start = match.start()
            if not any(m.start() <= start < m.end() for m in self.added_token.finditer(text)):
                return start, f"the tokenizer has no token for {match[0]!r}, and would drop it"
        return None
