"""Published models against transformers. BRAID_REAL_MODELS lists their folders, apart by colons."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ROOT, as_bytes, braid

FOLDERS = [folder for folder in os.environ.get("BRAID_REAL_MODELS", "").split(":") if folder]
if not FOLDERS:
    pytest.skip("needs BRAID_REAL_MODELS", allow_module_level=True)

scores = pytest.importorskip("scores")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

TEXT = (ROOT / "tests/fixtures/prose.txt").read_bytes()[:4098]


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
        f"data.train={json.dumps(as_bytes(tmp_path / 'text'))}",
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


@pytest.mark.parametrize("folder", FOLDERS)
@torch.no_grad()
def test_prepare_train_and_export_lower_the_held_out_loss(tmp_path, folder):
    """A template is added where there is none, so that every model learns the same answers."""
    prepared = pytest.importorskip("prepared")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    template = [] if tokenizer.chat_template else ["--chat-template=plain"]
    chats = [prepared.chat(f"Shout: {line}", line.upper()) for line in prepared.TEXT.splitlines()]
    given = prepared.write_records(tmp_path / "chats.jsonl", chats)
    prepared.run_script(given, "--tokenizer", folder, *template, "--output", tmp_path / "chats")
    settings = [
        f"model.pretrained={folder}",
        f"data.train={given}",
        f"data.cache={tmp_path / 'cache'}",
        *(["data.chat_template=plain"] if template else []),
        "data.split=80,20",
    ]
    settings += ["data.sequence_length=256", "train.global_batch=4", "train.epochs=1"]
    settings += ["train.precision=fp32", "optimizer.warmup_steps=0", f"output={tmp_path / 'run'}"]
    braid("train", "configs/chat-fine-tune.json", *settings, ranks=2)
    braid("export", tmp_path / "run", tmp_path / "tuned")

    held_out = slice(round(0.8 * len(chats)), None)
    before, after = (
        prepared.loss_record_by_record(model, tmp_path / "chats", held_out)[0]
        for model in (folder, tmp_path / "tuned")
    )
    events = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    first, *_, ours = (event["loss"] for event in events if event["event"] == "eval")
    print(f"\n{folder}: held out, {before:.6f} before and {after:.6f} after")
    print(f"Braid says {first:.6f} and {ours:.6f}")
    assert first == pytest.approx(before, abs=1e-5)
    assert after < before - 0.1
    assert ours == pytest.approx(after, abs=1e-4)


@pytest.mark.parametrize("folder", FOLDERS)
def test_served_scores_and_saliency(folder, serve):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = transformers.AutoTokenizer.from_pretrained(folder)(TEXT.decode(errors="ignore")).input_ids
    prompts = [ids[length : 2 * length] for length in (3, 7, 12, 20, 33, 50, 100, 150, 300, 450)]
    server = serve(folder)
    fields = {"max_tokens": 12, "echo": True, "logprobs": 0, "seed": 1}
    with ThreadPoolExecutor(len(prompts)) as pool:
        replies = list(pool.map(lambda prompt: server.complete(prompt, **fields), prompts))
    errors = []
    for (choice,) in (reply["choices"] for reply in replies):
        tokens = choice["token_ids"]
        expected = scores.logprobs_of(model, tokens)[range(len(tokens) - 1), tokens[1:]]
        errors.append(torch.tensor(choice["logprobs"]["token_logprobs"][1:]) - expected)
    error = torch.cat(errors).abs()
    print(f"\n{folder}: {len(error)} log-probabilities, at most {error.max():.1e} apart")
    assert error.max() < 1e-4

    # Much cancels in a saliency, so the measure is transformers' own rounding.
    prompts = prompts[:7]
    ours = [
        entry["saliency"] for entry in server.answer("/v1/saliency", {"prompt": prompts})["data"]
    ]
    theirs = torch.cat([scores.saliency_of(model, prompt)[1] for prompt in prompts])
    exact = torch.cat([scores.saliency_of(model.double(), prompt)[1] for prompt in prompts])
    off = [
        (found - exact).norm() / exact.norm()
        for found in (torch.cat([*map(torch.tensor, ours)]), theirs)
    ]
    print(f"saliency, from fp64: Braid {off[0]:.1e}, transformers in fp32 {off[1]:.1e}")
    assert off[0] < 3 * off[1]
