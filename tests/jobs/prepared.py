"""Small tokenizers and templates, and a reader of pairs that shares no code with the writer."""

import itertools
import json
import struct
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from conftest import ROOT

sys.path.insert(0, str(ROOT / "scripts"))
import prepare_data

SCRIPT = [sys.executable, "-B", ROOT / "scripts/prepare_data.py"]
TEXT = (ROOT / "tests/fixtures/prose.txt").read_text()
SPECIAL = ["<eot>", "<bos>", "<turn>", "<end>", "<call>"]

TURNS = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content | trim }}<end>\n"
    "{% endfor %}{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)


def save_tokenizer(folder, text=TEXT, template=TURNS, marks_spaces=False):
    """Byte-level as GPT-2's; or else as Llama 2's, with <bos> and a space before every text."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    byte_level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    spaces = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.pre_tokenizer = spaces if marks_spaces else byte_level
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.post_processor = (
        tokenizers.processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
        if marks_spaces
        else tokenizers.processors.ByteLevel(trim_offsets=True)
    )
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=SPECIAL,
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([text], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<eot>", bos_token="<bos>", chat_template=template
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def write_records(path, records):
    path.write_text("".join(json.dumps(r, ensure_ascii=False) + "\n" for r in records), "utf-8")
    return path


def chat(*contents):
    roles = ["user", "assistant"] * len(contents)
    return {"messages": [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]}


def prepare(*words):
    """In this process, which spares a second. Returns the summary."""
    with mock.patch.object(sys, "argv", ["prepare_data.py", "--workers=2", *map(str, words)]):
        return prepare_data.run(prepare_data.parse_arguments())


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer = save_tokenizer(folder)
    tokenizer.name_or_path = str(folder)
    return tokenizer


@pytest.fixture(name="prepare")
def preparer(tmp_path, tokenizer):
    """Returns the documents and masks of tmp_path/out/data. The summary is left in prepare.said."""

    def run(*words):
        prefix = tmp_path / "out/data"
        run.said = prepare("--tokenizer", tokenizer.name_or_path, "--output", prefix, *words)
        return read_pair(prefix)

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("preparing.chunks.CHUNK_CHARACTERS", 700)
    monkeypatch.setattr("preparing.text_files.PIECE_CHARACTERS", 100)
    monkeypatch.setattr("preparing.writer.BLOCK", 64)


def taught(tokenizer, document, mask):
    runs = itertools.groupby(zip(document, mask, strict=True), key=lambda pair: pair[1])
    return [tokenizer.decode([token for token, _ in run]) for counts, run in runs if counts]


def run_script(*words, status=0):
    done = subprocess.run([*SCRIPT, *words], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def read_pair(prefix):
    """The documents, and their masks if there are any."""
    index = Path(f"{prefix}.idx").read_bytes()
    magic, version, code, count, marks = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version, marks, len(index)) == (b"MMIDIDX\0\0", 1, count + 1, 42 + 20 * count)
    lengths = np.frombuffer(index, "<i4", count, 34)
    offsets = np.frombuffer(index, "<i8", count, 34 + 4 * count)
    assert np.frombuffer(index, "<i8", marks, 34 + 12 * count).tolist() == list(range(marks))
    tokens = np.fromfile(f"{prefix}.bin", {8: "<u2", 4: "<i4"}[code])
    assert len(tokens) == lengths.sum()
    starts = offsets // tokens.itemsize

    def cut(values):
        return [values[a : a + n].tolist() for a, n in zip(starts, lengths, strict=True)]

    mask = Path(f"{prefix}.mask")
    return cut(tokens), cut(np.fromfile(mask, np.uint8)) if mask.exists() else None


@torch.no_grad()
def loss_record_by_record(model_folder, prefix, records=slice(None)):
    """transformers' mean loss over a masked pair's tokens, and their number."""
    model = transformers.AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    losses = []
    for document, mask in list(zip(*read_pair(prefix), strict=True))[records]:
        tokens, counts = torch.tensor(document), torch.tensor(mask[1:], dtype=torch.bool)
        logits = model(tokens[None]).logits[0, :-1]
        losses += torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none")[counts]
    return torch.stack(losses).mean().item(), len(losses)
