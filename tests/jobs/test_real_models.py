"""Published models against transformers. BRAID_REAL_MODELS lists their folders, apart by colons."""

import json
import os

import pytest
from conftest import ROOT, braid

FOLDERS = [folder for folder in os.environ.get("BRAID_REAL_MODELS", "").split(":") if folder]
if not FOLDERS:
    pytest.skip("needs BRAID_REAL_MODELS", allow_module_level=True)

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

TEXT = (ROOT / "docs/architecture.md").read_bytes()[:4098]


def loss_of(logits, tokens):
    return torch.nn.functional.cross_entropy(logits.flatten(0, -2), tokens.flatten()).item()


@pytest.mark.parametrize("folder", FOLDERS)
@torch.no_grad()
def test_loss_greedy_continuation_and_round_trip(tmp_path, folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(TEXT.decode(errors="ignore"), return_tensors="pt").input_ids[:, :900]
    options = [
        "--temperature=0",
        "--max-tokens=50",
        "--device=cpu",
        "--logits",
        tmp_path / "logits",
    ]
    printed = braid("sample", folder, "--prompt", json.dumps(ids[0].tolist()), *options).stdout
    greedy = model.generate(ids, max_new_tokens=50, do_sample=False)
    assert [int(word) for word in printed.split()] == greedy[0].tolist()
    ours = loss_of(
        safetensors.load_file(tmp_path / "logits")["logits"][: ids.size(1) - 1], ids[:, 1:]
    )
    theirs = loss_of(model(ids).logits[:, :-1], ids[:, 1:])

    # The layers that train, on two stages. They read bytes as tokens, so transformers gets those.
    (tmp_path / "text").write_bytes(TEXT)
    settings = [
        f"model.pretrained={folder}",
        f"data.train={tmp_path / 'text'}",
        f"output={tmp_path / 'run'}",
    ]
    settings += [
        "data.split=50,50",
        "data.sequence_length=1024",
        "train.global_batch=2",
        "train.micro_batch=1",
    ]
    settings += ["train.precision=fp32", "parallel.pipeline=2"]
    printed = braid("eval", "configs/tiny.json", *settings, ranks=2).stdout
    staged = float(printed.split(" loss ")[1].split()[0])
    windows = torch.tensor(list(TEXT[2049:])).unfold(0, 1025, 1024)
    plain = loss_of(model(windows[:, :-1]).logits, windows[:, 1:])
    print(
        f"\n{folder}: on text {ours:.6f} against {theirs:.6f}; on bytes {staged:.6f} against {plain:.6f}"
    )
    assert [ours, staged] == pytest.approx([theirs, plain], abs=1e-4)

    still = [
        "train.steps=1",
        "optimizer.lr=0",
        "optimizer.min_lr=0",
        "data.sequence_length=8",
        "train.eval_batches=1",
    ]
    braid("train", "configs/tiny.json", *settings, *still, ranks=2)
    braid("export", tmp_path / "run", tmp_path / "out")
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert exported(ids).logits.equal(model(ids).logits)
    carried = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert carried(tokenizer.decode(ids[0])).input_ids == ids[0].tolist()
    assert (carried.chat_template, carried.eos_token) == (
        tokenizer.chat_template,
        tokenizer.eos_token,
    )
