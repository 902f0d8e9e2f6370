"""A run whose model or data is not what it was."""

import json
import os
import shutil

import pytest
from conftest import ROOT, braid, braidrun

stored = pytest.importorskip("stored")
safetensors = pytest.importorskip("safetensors.numpy")

PROSE = (ROOT / "tests/fixtures/prose.txt").read_bytes()
BRIEF = {"train.steps": 2, "optimizer.warmup_steps": 0}


@pytest.fixture
def base(start, tmp_path):
    """A Hugging Face folder, and the run that it is from."""
    run = start(1, BRIEF | {"checkpoint.every": 1}, "base").finish().folder
    braid("export", run, tmp_path / "model", "--dtype=fp16")
    return tmp_path / "model", run


def rewrite_weights(folder, change):
    weights = safetensors.load_file(folder / "model.safetensors")
    safetensors.save_file(change(weights), folder / "model.safetensors", {"format": "pt"})


def nudge_last_value(weights):
    weights["model.norm.weight"][-1] += 1
    return weights


def test_other_pretrained_weights_are_refused_and_the_same_are_taken_anywhere(
    start, tmp_path, base
):
    model, run = base
    other = shutil.copytree(model, tmp_path / "other")
    rewrite_weights(other, nudge_last_value)
    job = start(2, BRIEF | {"model.pretrained": str(model)}, "tuned").finish()
    before = stored.snapshot(job.folder / "checkpoints")
    for steps in (2, 3):
        settings = BRIEF | {"model.pretrained": str(other), "train.steps": steps}
        assert "model.pretrained would be ignored" in start(1, settings, "tuned").finish(2).output()
    braid("eval", job.folder / "config.json", f"model.pretrained={other}", status=2)
    start(1, BRIEF | {"model.pretrained": str(model)}, run.name).finish(2)  # it began without
    assert stored.snapshot(job.folder / "checkpoints") == before

    widened = shutil.move(model, tmp_path / "widened")
    rewrite_weights(widened, lambda old: {name: one.astype("f4") for name, one in old.items()})
    settings = BRIEF | {"model.pretrained": str(widened), "train.steps": 3}
    assert start(1, settings, "tuned").finish().events("step")[-1]["step"] == 3
    settings["train.steps"] = 4
    rewrite_weights(widened, nudge_last_value)
    start(1, settings, "tuned").finish(2)
    shutil.rmtree(widened)
    assert start(1, settings, "tuned").finish().events("step")[-1]["step"] == 4


def test_the_other_inputs_that_only_a_first_job_reads_are_not_ignored_either(start, tmp_path, base):
    _, trunk = base
    first, second = (str(stored.folder_of(trunk, step)) for step in (1, 2))
    branch = BRIEF | {"checkpoint.from": first, "checkpoint.restore": ["weights"]}
    start(1, branch, "branch").finish()
    (tmp_path / "other.txt").write_bytes(PROSE.upper())
    for name, settings, key in [
        ("branch", branch | {"checkpoint.from": second}, "checkpoint.from"),
        ("branch", branch | {"checkpoint.restore": ["weights", "data"]}, "checkpoint.restore"),
        ("base", BRIEF | {"model.init_std": 0.1}, "model.init_std"),
        ("base", BRIEF | {"data.train": str(tmp_path / "other.txt")}, "other.txt'"),
    ]:
        assert f"{key} would be ignored" in start(1, settings, name).finish(2).output()
    moved = shutil.move(first, tmp_path / "moved")
    start(1, branch | {"checkpoint.from": str(moved), "train.steps": 3}, "branch").finish()


def test_a_resume_takes_up_a_mended_tokenizer(start, tmp_path, base):
    model, _ = base
    settings = BRIEF | {"model.tokenizer": str(model)}
    start(1, settings, "run").finish()
    (model / "chat_template.jinja").write_text("mended")
    job = start(1, settings | {"train.steps": 3}, "run").finish()
    braid("export", job.folder, tmp_path / "out")
    assert (tmp_path / "out/chat_template.jinja").read_text() == "mended"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda file: file.truncate(100), "has been cut short"),
        (lambda file: file.truncate(len(PROSE) - 1), "has been cut short"),
        (lambda file: file.write(PROSE.upper()), "has been rewritten"),
    ],
)
def test_a_file_that_changes_under_a_job_is_named_and_never_trained_on(
    start, tmp_path, change, words
):
    text = tmp_path / "text"
    text.write_bytes(PROSE)
    settings = {"data.train": str(text), "optimizer.schedule": "constant"}
    job = start(braidrun(2, "--max-restarts=1"), settings, "run").wait_for_training()
    os.utime(text)
    job.wait_for_steps(10)
    with text.open("r+b") as file:
        change(file)
    assert f"'{text}' {words}" in job.finish(2).output()
    last = job.events("step")[-1]["step"]
    assert stored.steps_in(job.folder) == [last] and not job.events("crash")
    assert str(text) in start(2, settings, "run").finish(2).output()

    text.write_bytes(PROSE)
    calm = start(2, settings | {"train.steps": max(last, 20)} | {"checkpoint.every": last}).finish()
    stored.assert_identical(stored.folder_of(job.folder, last), stored.folder_of(calm.folder, last))


@pytest.mark.parametrize("length", [{}, {"train.steps": None, "train.epochs": 10_000}])
def test_a_file_that_is_cut_before_the_first_checkpoint_is_refused_at_the_restart(
    start, tmp_path, length
):
    text = tmp_path / "text"
    text.write_bytes(PROSE)
    settings = {"data.train": str(text), **length}
    start(1, settings, "run").wait_for_training().stop()
    text.write_bytes(PROSE[:3000])
    job = start(1, settings, "run").finish(2)
    assert f"'{text}' is not the same" in job.output()
    (job.folder / "data-fingerprints.json").unlink()
    start(1, settings, "run").wait_for_training()


@pytest.mark.parametrize("key", ["data.train", "data.validation"])
def test_a_bad_token_loses_no_step(start, tmp_path, key):
    """The file is too large to be checked whole at the start."""
    tokens = bytearray(b"abcdefgh" * (1 << 20))
    tokens[40 * 8 * 16 + 5] = 200  # in the 41st batch
    (tmp_path / "text").write_bytes(tokens)
    settings = {key: str(tmp_path / "text"), "model.vocab": 128, "data.shuffle": False}
    settings |= {"train.steps": 45, "train.eval_batches": 50, "data.split": "100,0"}
    if key == "data.validation":
        settings |= {"data.train": "LICENSE", "train.eval_every": 30}
    job = start(2, settings, "run").finish(2)
    assert "has token 200" in job.output()
    assert stored.steps_in(job.folder) == [job.events("step")[-1]["step"]]
    if key == "data.train":
        assert "add 41 to data.skip_steps" in job.output()
        start(2, settings | {"data.skip_steps": [41]}, "run").finish()


def test_other_validation_data_does_not_continue_the_curve(start, tmp_path):
    held = tmp_path / "held"
    held.write_bytes(PROSE[:1000])
    settings = BRIEF | {"data.validation": {"path": str(held), "name": "held"}}
    start(1, settings, "run").finish()
    held.write_bytes(PROSE[1000:2000])
    refused = start(1, settings | {"train.steps": 3}, "run").finish(2)
    assert f"'{held}' has been replaced" in refused.output()

    settings["data.validation"]["path"] = str(held.rename(tmp_path / "new"))
    job = start(1, settings | {"train.steps": 3}, "run").finish()
    assert [record.get("curve") for record in job.events("eval")] == [None, 2]
    charts = b"".join(path.read_bytes() for path in (job.folder / "tensorboard").iterdir())
    assert charts.count(b"eval/held/loss") == charts.count(b"eval-2/held/loss") == 1
    job = start(1, settings | {"train.steps": 10**6}, "run").wait_for_training()
    assert json.loads(job.ask("/history"))["eval"]["step"] == [3]
