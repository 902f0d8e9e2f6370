"""Prepared data through the real programs, with transformers as the oracle."""

import json
import re
import shutil
import subprocess

import pytest
from conftest import BIN, ROOT, braid

prepared = pytest.importorskip("prepared")
random_models = pytest.importorskip("random_models")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

torch.set_num_threads(1)

LINES = prepared.TEXT.splitlines()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has a random model with its tokenizer, and three pairs."""
    folder = tmp_path_factory.mktemp("corpora")
    prepared.save_tokenizer(folder / "model")
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        vocab_size=400, num_attention_heads=4, initializer_range=0.2, eos_token_id=0, **shape
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder / "model")
    chats = [prepared.chat(line[:9], line[9 : 10 + i % 30]) for i, line in enumerate(LINES)]
    texts = [{"text": line} for line in LINES]
    for name, records in {"chats": chats[:50], "held": chats[50:], "texts": texts}.items():
        given = prepared.write_records(folder / f"{name}.jsonl", records)
        prepared.prepare(given, "--tokenizer", folder / "model", "--output", folder / name)
    return folder


def test_a_chat_fine_tune_has_transformers_losses_and_lowers_them(start, tmp_path, folder):
    settings = {
        "model.pretrained": str(folder / "model"),
        "data.train": str(folder / "chats"),
        "data.validation": [
            {"path": str(folder / "held.bin"), "name": "held"},
            str(folder / "chats.idx"),
        ],
        "data.sequence_length": 96,
        "train": {"steps": None, "epochs": 2.5, "eval_batches": 100},
        "optimizer.warmup_steps": 0,
        "parallel.pipeline": 2,
    }
    job = start(4, settings).finish()
    braid("export", job.folder, tmp_path / "tuned")
    for record, name in zip(job.events("eval")[2:], ["held", "chats"], strict=True):
        loss, tokens = prepared.loss_record_by_record(tmp_path / "tuned", folder / name)
        assert (record["loss"], record["tokens"]) == (pytest.approx(loss, rel=1e-5), tokens)
        assert loss < prepared.loss_record_by_record(folder / "model", folder / name)[0] - 0.3
    assert [record["set"] for record in job.events("eval")] == 2 * [
        "held",
        str(folder / "chats.idx"),
    ]
    assert 2.5 <= float(re.search(r"\((\S+) epochs", job.output())[1]) < 3
    assert "  on held\n" in braid("status", job.folder).stdout

    config = json.loads((job.folder / "config.json").read_text())
    assert (config["data"]["packing"], config["data"]["isolate_documents"]) == ("whole", True)
    assert "already" in braid("train", job.folder / "config.json", ranks=2).stdout
    longer = ["train.epochs=4", "train.global_batch=4", "parallel.pipeline=1"]
    assert (
        "set train.steps=" in braid("train", job.folder / "config.json", *longer, status=2).stderr
    )
    branch = [f"checkpoint.from={job.folder}", f"output={tmp_path / 'branch'}", "train.epochs=40"]
    branch += [f"data.train={folder / 'held'}", "parallel.pipeline=1"]
    assert "took 0 samples" in braid("train", job.folder / "config.json", *branch, status=2).stderr


def test_a_blend_resumes_in_any_layout_and_refuses_a_changed_file(start, tmp_path, folder):
    for suffix in (".bin", ".idx"):
        shutil.copy(folder / f"texts{suffix}", tmp_path)
    settings = {
        "model.vocab": 400,
        "model.dropout": 0.1,
        "data.train": f"1 {tmp_path / 'texts'} 3 {folder / 'held'}",
        "data.split": "100,0",
        "data.sequence_length": 64,
        "optimizer": {"schedule": "constant", "eps": 1e-3},
    }
    calm = start(1, settings | {"train.steps": 7}).finish()
    start(2, settings | {"train.steps": 3}, "run").finish()
    job = start(2, settings | {"train.steps": 7, "parallel.tensor": 2}, "run").finish()
    losses = [[step["loss"] for step in run.events("step")] for run in (job, calm)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)

    braid("export", job.folder, tmp_path / "fresh")
    carried = transformers.AutoTokenizer.from_pretrained(tmp_path / "fresh")
    assert [*carried(LINES[0]).input_ids, 0] == prepared.read_pair(folder / "texts")[0][0]
    assert transformers.AutoConfig.from_pretrained(tmp_path / "fresh").eos_token_id == 0

    with (tmp_path / "texts.bin").open("r+b") as tokens:
        tokens.write(b"\7\0")
    finished = start(1, settings | {"train.steps": 7}, "run").finish().output()
    assert "already" in finished and "other content" in finished
    refused = start(2, settings | {"train.steps": 9}, "run").finish(2).output()
    assert refused.count("texts.bin' is not the same") == 1


def test_megatrons_own_pairs_train(start):
    prefix = "tests/fixtures/megatron/"
    settings = {
        "model": {"vocab": 128256, "hidden": 8},
        "data": {
            "train": f"1 {prefix}narrow 1 {prefix}sentences",
            "split": "100,0",
            "sequence_length": 2,
        },
        "train.steps": 4,
        "optimizer": {"lr": 0.1, "warmup_steps": 0},
    }
    losses = [step["loss"] for step in start(1, settings).finish().events("step")]
    assert losses[-1] < losses[0] - 0.5


def test_data_from_another_tokenizer_is_refused(start, tmp_path, folder):
    prepared.save_tokenizer(tmp_path / "other", prepared.TEXT.upper())
    prepared.run_script(
        folder / "texts.jsonl", "--tokenizer", tmp_path / "other", "--output", tmp_path / "odd"
    )
    odd = str(tmp_path / "odd")
    for settings, words in [
        ({"model.pretrained": str(folder / "model")}, "which is not the model's: token"),
        ({"model.vocab": 400, "data.validation": str(folder / "texts")}, "another vocabulary"),
    ]:
        job = start(1, {"data.train": odd, **settings}).finish(2)
        assert all(part in job.output() for part in (odd, str(tmp_path / "other"), words))
        assert not job.folder.exists()
    # Weights without a tokenizer cannot be shown to share the data's, so they do not grow to it.
    random_models.random_model("llama").save_pretrained(tmp_path / "small")
    small = start(1, {"data.train": odd, "model.pretrained": str(tmp_path / "small")})
    assert "outside model.vocab (259)" in small.finish(2).output()


def test_added_tokens_may_be_more_but_not_others(start, tmp_path, folder):
    for name, added in {"ours": ["<a>", "<b>"], "theirs": ["<b>", "<a>"]}.items():
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model")
        tokenizer.add_tokens(added)
        tokenizer.save_pretrained(tmp_path / name)
        prepared.prepare(
            folder / "held.jsonl", "--tokenizer", tmp_path / name, "--output", tmp_path / name
        )
    prepared.save_tokenizer(tmp_path / "base", template=None)
    settings = {"model.vocab": 402, "data.train": [str(folder / "texts"), str(tmp_path / "ours")]}
    settings |= {"data.sequence_length": 64, "data.split": "100,0", "train.steps": 1}
    refused = start(1, settings | {"model.tokenizer": str(tmp_path / "theirs")}).finish(2)
    assert 'token 400 is "<a>" in the first and "<b>"' in refused.output()
    job = start(1, settings | {"model.tokenizer": str(tmp_path / "base")}).finish()
    braid("export", job.folder, tmp_path / "out")
    assert (
        transformers.AutoTokenizer.from_pretrained(tmp_path / "out").chat_template == prepared.TURNS
    )


@pytest.mark.parametrize("in_own_file", [True, False])
def test_an_export_has_the_template_that_it_was_trained_in(start, tmp_path, folder, in_own_file):
    model = shutil.copytree(folder / "model", tmp_path / "model")
    if not in_own_file:  # as transformers 4 wrote it
        (model / "chat_template.jinja").unlink()
        settings = json.loads((model / "tokenizer_config.json").read_text())
        settings["chat_template"] = prepared.TURNS
        (model / "tokenizer_config.json").write_text(json.dumps(settings))
    plain = ROOT / "configs/plain-chat.jinja"
    chats = tmp_path / "chats"
    prepared.prepare(
        folder / "chats.jsonl", "--tokenizer", model, "--chat-template", plain, "--output", chats
    )
    settings = {"model.pretrained": str(model), "data.train": str(chats), "data.split": "100,0"}
    job = start(1, settings | {"data.sequence_length": 96, "train.steps": 1}).finish()
    braid("export", job.folder, tmp_path / "out")
    carried = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert carried.chat_template == plain.read_text()
    assert "<turn>{{" not in (tmp_path / "out/tokenizer_config.json").read_text()


def test_each_validation_set_reaches_the_monitor(start):
    sets = [{"path": "README.md", "name": 'a "b"'}, {"path": "CMakeLists.txt", "name": "c"}]
    job = start(1, {"data.validation": sets, "train.eval_every": 1})
    job.wait_for(lambda: len(job.events("eval")) >= 2)
    status = job.get("/status")
    assert status["eval_losses"].keys() == {'a "b"', "c"}
    assert status["eval_loss"] == status["eval_losses"]['a "b"']
    assert 'braid_eval_set_loss{set="a \\"b\\""} ' in job.ask("/metrics")
    assert b"eval/c/loss" in next((job.folder / "tensorboard").iterdir()).read_bytes()


def test_ranks_with_different_files_are_refused(tmp_path):
    for rank in "01":
        (tmp_path / rank).mkdir()
        (tmp_path / rank / "text").write_text(prepared.TEXT + rank)
    train = [
        BIN / "braid",
        "train",
        ROOT / "configs/tiny.json",
        "data.train=text",
        "monitor.port=0",
    ]
    in_own_folder = ["sh", "-c", 'cd "$RANK" && exec "$@"', "sh", *train]
    done = subprocess.run(
        [BIN / "braidrun", "--nproc-per-node", "2", *in_own_folder],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert (done.returncode, done.stderr.count("rank 1 has other files")) == (2, 1)
