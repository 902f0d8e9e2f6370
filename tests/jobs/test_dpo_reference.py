"""A DPO run keeps one reference, whatever happens to it."""

import json
import math
import os
import re
import shutil
import signal

import pytest
from conftest import braid, braidrun

oracle = pytest.importorskip("oracle")
preferences = pytest.importorskip("preferences")
prepared = pytest.importorskip("prepared")
numbers_of, tokenized = preferences.numbers_of, preferences.tokenized

PAIRS = preferences.text_pairs(24)
HELD_OUT = preferences.text_pairs(5, seed=1)
COMPUTED = r"reference log-probabilities .* 100% of ([\d,]+) pair"


def computed_pairs(job):
    return sum(int(count.replace(",", "")) for count in re.findall(COMPUTED, job.output()))


@pytest.fixture
def model(tmp_path):
    return preferences.save_model(tmp_path / "model")


@pytest.fixture
def settings(model, tmp_path):
    return preferences.settings_for(model, PAIRS, tmp_path) | {"train.steps": 6}


def test_a_resume_repeats_every_bit_and_needs_only_its_checkpoint(start, settings, model, tmp_path):
    settings |= {"data.shuffle": True, "data.split": "80,20", "train.steps": 8}
    settings |= {"checkpoint": {"every": 3, "keep": 9}, "parallel.context": 2}
    whole = start(2, settings).finish()
    assert computed_pairs(whole) == 19 + 4
    shutil.rmtree(model)
    for name in ("same", "other"):
        checkpoint = "checkpoints/step-00000003"
        shutil.copytree(whole.folder / checkpoint, tmp_path / name / checkpoint)
        shutil.copy(whole.folder / "config.json", tmp_path / name)
    same = start(2, settings, name="same").finish()
    other = start(2, settings | {"parallel.context": 1, "parallel.pipeline": 2}, name="other")

    expected = numbers_of(whole.events("step")[3:])
    assert numbers_of(same.events("step")) == expected
    assert preferences.last_evaluation(same) == preferences.last_evaluation(whole)
    assert numbers_of(other.finish().events("step")) == list(map(preferences.near, expected))
    assert computed_pairs(same) == computed_pairs(other) == 0


@pytest.mark.parametrize("origin", ["pretrained", "checkpoint", "seed"])
def test_a_longer_run_gets_its_new_pairs_from_the_first_weights(start, settings, model, origin):
    settings |= {"optimizer.shard_weights": origin == "checkpoint"}
    if origin != "pretrained":
        del settings["model.pretrained"]
        settings |= {"model.tokenizer": str(model), "model.layers": 2}
    if origin == "checkpoint":
        parent = start(1, settings | {"train.steps": 2}).finish().folder
        settings |= {"checkpoint": {"from": str(parent), "restore": ["weights"]}}
    whole = start(2, settings).finish()
    assert whole.events("step")[0]["loss"] == pytest.approx(math.log(2), abs=1e-7)
    first = start(2, settings | {"train.steps": 2}, name="parts").finish()
    second = start(2, settings, name="parts").finish()
    assert (computed_pairs(first), computed_pairs(second)) == (8, 16)
    assert numbers_of(second.events("step")) == numbers_of(whole.events("step"))


def test_under_lora_it_is_the_model_with_the_adapters_off(start, settings):
    parent = start(1, settings | {"train.steps": 1}).finish().folder
    settings["model.config"] = settings.pop("model.pretrained")
    settings |= {"checkpoint": {"from": str(parent), "restore": ["weights"]}, "lora.rank": 4}
    whole = start(1, settings).finish()
    start(1, settings | {"train.steps": 2}, name="parts").finish()
    shutil.rmtree(parent)
    second = start(1, settings, name="parts").finish()
    assert numbers_of(second.events("step")) == numbers_of(whole.events("step"))


def test_first_weights_that_are_gone_are_asked_for(start, settings, model, tmp_path):
    settings |= {"model.tokenizer": str(shutil.copytree(model, tmp_path / "tokenizer"))}
    start(1, settings | {"train.steps": 2}, name="run").finish()
    moved = model.rename(tmp_path / "moved")
    refused = start(1, settings, name="run").finish(2).output()
    assert f"no longer in '{model}'" in refused
    assert "model.pretrained" in refused
    job = start(1, settings | {"model.pretrained": str(moved)}, name="run")
    expected = preferences.train_with_torch(oracle.reopen(moved), tokenized(moved, PAIRS), steps=6)
    assert numbers_of(job.finish().events("step")) == list(expected)


def test_a_branch_that_goes_on_keeps_its_parents(start, settings):
    whole = start(1, settings).finish()
    parent = start(1, settings | {"train.steps": 2}).finish()
    branch = start(1, settings | {"checkpoint.from": str(parent.folder)}).finish()
    assert numbers_of(branch.events("step")) == numbers_of(whole.events("step")[2:])


def test_eval_computes_it_for_another_set(start, settings, model, tmp_path):
    run = start(1, settings).finish().folder
    held_out = prepared.write_records(tmp_path / "held-out.jsonl", HELD_OUT)
    words = [f"data.validation={held_out}", "train.eval_samples=9", "parallel.tensor=2"]
    printed = braid("eval", run, *words, ranks=2).stdout
    braid("export", run, tmp_path / "tuned")
    models = oracle.reopen(tmp_path / "tuned"), oracle.reopen(model)
    expected = preferences.evaluation(*models, tokenized(model, HELD_OUT))
    assert float(re.search(r"loss (\S+)  on 5 pairs", printed)[1]) == expected["loss"]

    alone = shutil.copytree(run / "checkpoints/step-00000006", tmp_path / "alone")
    assert "Give a config, with" in braid("eval", alone, status=2).stderr
    words = [run / "config.json", f"checkpoint.from={alone}", f"output={tmp_path}/none", *words]
    assert (
        printed.splitlines()[-2] in braid("eval", *words, "train.eval_batches=null", ranks=2).stdout
    )


def test_a_pass_that_is_cut_short_goes_on_where_it_was(start, settings):
    whole = start(1, settings).finish()
    for _ in range(2):  # each job has time for one batch
        job = start(1, settings | {"train.max_minutes": 1e-6}, name="run").finish(75)
    assert not job.events("step")
    last = start(1, settings, name="run").finish()
    assert computed_pairs(last) == len(PAIRS) - 2 * preferences.BATCH
    assert numbers_of(last.events("step")) == numbers_of(whole.events("step"))


@pytest.mark.parametrize("change", ["model", "file"])
def test_a_file_of_other_weights_or_a_damaged_one_is_not_used(start, settings, model, change):
    run = start(1, settings | {"train.max_minutes": 1e-6}, name="run").finish(75).folder
    if change == "model":
        preferences.save_model(model, initializer_range=0.05)
    else:
        file = run / "reference.safetensors"
        file.write_bytes(file.read_bytes()[:-1] + b"\1")
    job = start(1, settings, name="run").finish()
    assert computed_pairs(job) == len(PAIRS)
    assert job.events("step")[0]["rewards/margins"] == 0


def test_a_restart_from_a_snapshot_has_it(start, settings):
    settings |= {"train.steps": 1_000_000, "checkpoint.snapshot_seconds": 0.01}
    job = start(braidrun(2, "--max-restarts=1"), settings)
    job.wait_for(lambda: job.events("snapshot"))
    (job.folder / "reference.safetensors").unlink()
    os.kill(job.pid_of(1), signal.SIGKILL)
    (resumption,) = job.wait_for(lambda: job.events("resume"))
    job.wait_for_training()
    assert resumption["snapshot"]
    assert computed_pairs(job) == len(PAIRS)


def test_a_run_keeps_to_one_loss(start, settings):
    run = start(1, settings | {"train.steps": 1}, name="run").finish().folder
    other = {"train.loss": "next_token", "data.train": "tests/fixtures/prose.txt"}
    refused = start(1, settings | other, name="run").finish(2).output()
    assert 'has trained with "dpo"' in refused
    assert json.loads((run / "config.json").read_text())["train"]["loss"] == "dpo"
