"""From a base model and a file of chats to an export, with transformers as the oracle."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, braid

prepared = pytest.importorskip("prepared")
tuning = pytest.importorskip("tuning")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

FROZEN = {"optimizer": {"lr": 0, "min_lr": 0}, "train.steps": 1}
OWN_KEYS = {"use_cache": False, "attention_dropout": 0.25, "licence": {"kind": "open"}}
OWN_KEYS |= {"rope_parameters": {"rope_type": "default", "rope_theta": 700.0}, "pad_token_id": 4}
READ_IN_VERSION_4 = """
import json, sys, transformers as t
tokenizer = t.AutoTokenizer.from_pretrained(sys.argv[1])
model = t.AutoModelForCausalLM.from_pretrained(sys.argv[1])
inputs = tokenizer.apply_chat_template(json.loads(sys.argv[2]), return_dict=True, return_tensors="pt")
assert list(inputs) == ["input_ids", "attention_mask"]
ids, logits = inputs["input_ids"][0].tolist(), model(**inputs).logits[0, -1].tolist()
print(json.dumps([t.__version__[0], ids, model.generation_config.eos_token_id, logits]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuning")
    tuning.save_base(folder / "base", **OWN_KEYS)
    generation = {"eos_token_id": 0, "do_sample": True, "temperature": 0.6}
    (folder / "base/generation_config.json").write_text(json.dumps(generation))
    tuning.save_base(folder / "tied", tie_word_embeddings=True)
    tuning.chat_tokenizer(folder / "base").save_pretrained(folder / "tokenizer")
    (folder / "template.jinja").write_text(tuning.TEMPLATE)
    prepared.write_records(folder / "chats.jsonl", 8 * tuning.CHATS)
    tokenizer = ["--tokenizer", folder / "tokenizer"]
    prepared.prepare(folder / "chats.jsonl", *tokenizer, "--output", folder / "pair")
    return folder


def on_chats(folder, **settings):
    return {
        "model.pretrained": str(folder / "base"),
        "data.train": str(folder / "chats.jsonl"),
        "data.validation": str(folder / "chats.jsonl"),
        "data.sequence_length": 64,
        "train.eval_batches": 100,
    } | settings


def by_keys(folder):
    return {
        "data.chat_template": str(folder / "template.jinja"),
        "data.special_tokens": tuning.MARKS,
    }


def exported(job):
    braid("export", job.folder, out := job.folder.with_suffix(".export"))
    return out


def test_the_tuned_model_answers_and_stops_alike_everywhere(start, serve, folder):
    openai = pytest.importorskip("openai")
    settings = {"train.steps": 120, "optimizer": {"lr": 1e-2, "warmup_steps": 5}}
    job = start(2, on_chats(folder) | by_keys(folder) | settings).finish()
    tokenizer = tuning.chat_tokenizer(folder / "base")
    loss, tokens = tuning.masked_loss(tuning.grown(folder / "base", 402), tokenizer, tuning.CHATS)
    first = job.events("eval")[0]
    assert (first["step"], first["tokens"]) == (0, 8 * tokens)
    assert first["loss"] == pytest.approx(loss, abs=1e-5)

    out = exported(job)
    model = transformers.AutoModelForCausalLM.from_pretrained(out)
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    client = openai.OpenAI(base_url=serve(job.folder).url + "/v1", api_key="none")
    for question, answer in tuning.ANSWERS.items():
        messages = [{"role": "user", "content": question}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        drawn = model.generate(**inputs, do_sample=False, max_new_tokens=40)
        assert tokenizer.decode(drawn[0, inputs["input_ids"].shape[1] :]) == answer + "<|close|>"
        reply = client.chat.completions.create(model="any", messages=messages, temperature=0)
        assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
            answer,
            "stop",
        )
        said = braid("chat", job.folder, "--temperature=0", "--device=cpu", given=question + "\n")
        assert said.stdout == answer + "\n"


@pytest.mark.parametrize("base", ["base", "tied"])
def test_new_rows_are_the_mean_of_the_old_in_every_layout(start, folder, base):
    expected = tuning.grown(folder / base, 402).state_dict()
    settings = (
        on_chats(folder) | by_keys(folder) | FROZEN | {"model.pretrained": str(folder / base)}
    )
    for ranks, layout in [
        (4, {"parallel": {"tensor": 2, "pipeline": 2}}),
        (3, {"optimizer.shard_weights": True, "train.global_batch": 6}),
    ]:
        job = start(ranks, settings | layout).finish()
        assert "model.vocab grows from 400 to 402" in job.output()
        weights = safetensors.load_file(exported(job) / "model.safetensors")
        assert len(weights) == len(expected) - (base == "tied")
        assert all(values.equal(expected[name]) for name, values in weights.items())


def test_a_branch_grows_with_its_optimizer_and_resumes_without_its_sources(start, tmp_path, folder):
    base = shutil.copytree(folder / "base", tmp_path / "base")
    steady = {"optimizer": {"schedule": "constant", "eps": 1e-3, "warmup_steps": 0}}
    trunk = start(1, {"model.pretrained": str(base), "train.steps": 2} | steady).finish()
    settings = on_chats(folder) | by_keys(folder) | steady | {"model.pretrained": str(base)}
    settings |= {
        "checkpoint.from": str(trunk.folder),
        "checkpoint.restore": ["weights", "optimizer"],
    }
    calm = start(1, settings | {"train.steps": 4}).finish()
    tokenizer = tuning.chat_tokenizer(base)
    loss, _ = tuning.masked_loss(tuning.grown(exported(trunk), 402), tokenizer, tuning.CHATS)
    assert calm.events("eval")[0]["loss"] == pytest.approx(loss, abs=1e-5)

    start(2, settings | {"train.steps": 2, "parallel.tensor": 2}, "run").finish()
    for gone in (base, trunk.folder, tmp_path / "cache"):
        shutil.rmtree(gone)
    job = start(2, settings | {"train.steps": 4}, "run").finish()
    losses = [[step["loss"] for step in run.events("step")] for run in (job, calm)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def route_settings(route, start, folder):
    if route == "keys":
        return by_keys(folder)
    if route == "tokenizer":
        return {"model.tokenizer": str(folder / "tokenizer")}
    if route == "fresh":
        return by_keys(folder) | {"model.pretrained": None, "model.config": str(folder / "base")}
    pair = {"data.train": str(folder / "pair"), "data.validation": []}
    if route == "pair":
        return pair | {"data.split": "100,0"}
    if route == "older pair":
        note = json.loads((folder / "pair.meta.json").read_text())
        del note["stop_tokens"]
        (folder / "older.meta.json").write_text(json.dumps(note))
        for ending in (".bin", ".idx", ".mask", ".tokenizer"):
            (folder / f"older{ending}").symlink_to(folder / f"pair{ending}")
        return pair | {"data.train": str(folder / "older"), "data.split": "100,0"}
    # A config that gives the shape, and nothing of the context or of RoPE.
    trunk = start(1, on_chats(folder) | by_keys(folder) | FROZEN).finish()
    shape = {"hidden": 32, "heads": 4, "kv_heads": 4, "ffn": 48, "layers": 2, "vocab": 400}
    branch = {"checkpoint.from": str(trunk.folder), "checkpoint.restore": ["weights"]}
    return branch | {"model.pretrained": None, "model": shape}


@pytest.mark.parametrize("route", ["keys", "tokenizer", "fresh", "pair", "older pair", "branch"])
def test_an_export_loses_nothing_by_any_route(start, folder, route):
    out = exported(
        start(1, on_chats(folder) | FROZEN | route_settings(route, start, folder)).finish()
    )
    before = json.loads((folder / "base/config.json").read_text())
    after = json.loads((out / "config.json").read_text())
    assert {key: after.get(key) for key in before} == before | {"vocab_size": 402}
    generation = transformers.GenerationConfig.from_pretrained(out)
    assert (generation.eos_token_id, generation.temperature) == ([0, 401], 0.6)

    carried = transformers.AutoTokenizer.from_pretrained(out)
    assert (carried.chat_template, carried.eos_token) == (tuning.TEMPLATE, "<|close|>")
    for chat, ids in zip(tuning.CHATS, prepared.read_pair(folder / "pair")[0], strict=False):
        assert carried.apply_chat_template(chat["messages"], return_dict=False) == ids


def test_transformers_4_reads_an_export_alike(start, folder):
    """The tokenizer was saved by version 5, in spellings on which 4 fails."""
    older = ROOT / ".venv/transformers4"
    if not older.exists():
        pytest.skip("scripts/test installs transformers 4")
    out = exported(
        start(1, on_chats(folder) | FROZEN | route_settings("tokenizer", start, folder)).finish()
    )
    read = subprocess.run(
        [
            sys.executable,
            "-B",
            "-c",
            READ_IN_VERSION_4,
            out,
            json.dumps(tuning.CHATS[1]["messages"]),
        ],
        env=os.environ | {"PYTHONPATH": str(older)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert read.returncode == 0, read.stderr
    ids = prepared.read_pair(folder / "pair")[0][1]
    logits = tuning.grown(folder / "base", 402)(torch.tensor([ids])).logits[0, -1].tolist()
    assert json.loads(read.stdout) == ["4", ids, [0, 401], pytest.approx(logits, abs=1e-5)]


def test_an_export_gives_the_ids_of_its_tokenizer_json_whatever_class_was_named(tmp_path, folder):
    tokenizers = pytest.importorskip("tokenizers")
    base = shutil.copytree(folder / "base", tmp_path / "base")
    own = tokenizers.Tokenizer.from_file(str(base / "tokenizer.json"))
    own.normalizer = tokenizers.normalizers.Lowercase()
    own.save(str(base / "tokenizer.json"))
    (base / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    braid("export", base, tmp_path / "out")
    text = "The Tide"
    assert transformers.AutoTokenizer.from_pretrained(base)(text).input_ids != own.encode(text).ids
    carried = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert (carried(text).input_ids, carried.eos_token_id) == (own.encode(text).ids, 0)


def test_another_tokenizer_keeps_the_added_tokens_or_is_said_to_disagree(start, tmp_path, folder):
    job = start(1, on_chats(folder) | by_keys(folder) | FROZEN).finish()
    assert (
        braid("export", job.folder, tmp_path / "out", "--tokenizer", folder / "base").stderr == ""
    )
    carried = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    ids = carried.apply_chat_template(tuning.CHATS[0]["messages"], return_dict=False)
    assert ids == prepared.read_pair(folder / "pair")[0][0]

    prepared.save_tokenizer(other := tmp_path / "other", prepared.TEXT.upper())
    assert "disagree" in braid("export", job.folder, tmp_path / "odd", "--tokenizer", other).stderr
    job = start(1, on_chats(folder) | FROZEN | {"model.tokenizer": str(other)}).finish()
    assert "has another tokenizer than model.tokenizer" in job.output()
    assert json.loads((exported(job) / "config.json").read_text())["pad_token_id"] is None


def test_a_branch_of_some_epochs_is_evaluated_on_chats_and_on_text(start, folder):
    trunk = start(1, on_chats(folder) | by_keys(folder) | FROZEN).finish()
    branch = {"checkpoint.from": str(trunk.folder), "checkpoint.restore": ["weights"]}
    branch |= {"model.pretrained": str(folder / "base"), "train": {"steps": None, "epochs": 2}}
    job = start(1, on_chats(folder) | branch).finish()
    printed = braid("eval", job.folder).stdout.partition("  loss ")[2].split()[0]
    assert float(printed) == pytest.approx(job.events("eval")[-1]["loss"], rel=1e-5)
    on_text = braid("eval", job.folder, "data.validation=tests/fixtures/prose.txt").stdout
    assert "tokens of tests/fixtures/prose.txt" in on_text


def test_fresh_weights_take_a_tokenizers_size_and_ids_and_no_more(start, folder):
    settings = {"model.tokenizer": str(folder / "base"), "model.family": "gpt2"}
    config = json.loads(
        (exported(start(1, settings | FROZEN).finish()) / "config.json").read_text()
    )
    assert (config["vocab_size"], config["eos_token_id"], config["n_ctx"]) == (400, 0, 16)
    assert "licence" not in config
    job = start(1, settings | FROZEN | {"model.family": "qwen2", "model.pad_token": 399}).finish()
    assert "the tokenizer is not Qwen's" in job.output()
