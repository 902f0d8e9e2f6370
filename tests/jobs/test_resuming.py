"""Stopping and going on, through the real programs."""

import json
import shutil
import time

import pytest
from conftest import ROOT, as_bytes, braid

stored = pytest.importorskip("stored")

# 21 samples to an epoch, so that a few steps of 6 cross the ends of several.
SHORT = {
    "model.dropout": 0.1,
    "data.split": "70,30",
    "train.global_batch": 6,
    "train.micro_batch": 1,
    "train.steps": 12,
    "optimizer.warmup_steps": 5,
    "optimizer.eps": 1e-3,
    "checkpoint.every": 1,
    "checkpoint.keep": 0,
}


@pytest.fixture
def short(tmp_path):
    corpus = tmp_path / "corpus.txt"
    corpus.write_bytes((ROOT / "CMakeLists.txt").read_bytes()[:490])
    return {**SHORT, "data.train": str(corpus)}


def rewind(run, step):
    """As if the job had died before it saved anything later."""
    for later in stored.steps_in(run):
        if later > step:
            shutil.rmtree(stored.folder_of(run, later))


def last_records(job, fields):
    by_step = {record["step"]: record for record in job.events("step")}
    return [[record[field] for field in fields] for record in by_step.values()]


@pytest.mark.parametrize(("precision", "ranks"), [("fp32", 1), ("bf16", 2)])
def test_resuming_in_warm_up_and_in_decay_is_bit_identical(start, short, precision, ranks):
    settings = {**short, "train.precision": precision}
    calm = start(ranks, settings, "calm").finish()
    shutil.copytree(calm.folder, calm.folder.with_name("broken"))
    for step in (3, 8):
        rewind(calm.folder.with_name("broken"), step)
        job = start(ranks, settings, "broken").finish()
        assert job.events("resume")[-1]["step"] == step
    fields = ["step", "loss", "grad_norm", "lr", "tokens_seen"]
    assert len(job.events("step")) == 12 + 9 + 4
    assert last_records(job, fields) == last_records(calm, fields)
    assert job.events("eval")[-1]["loss"] == calm.events("eval")[-1]["loss"]
    stored.assert_identical(stored.folder_of(job.folder, 12), stored.folder_of(calm.folder, 12))


def test_other_layouts_see_the_same_data_and_report_what_changed(start, short):
    calm = start(1, short, "calm").finish()
    start(2, short, "moved").finish()
    rewind(calm.folder.with_name("moved"), 2)
    start(3, short, "moved").finish()
    rewind(calm.folder.with_name("moved"), 8)
    job = start(2, {**short, "parallel.tensor": 2}, "moved").finish()
    changes = {"parallel.tensor": {"from": 1, "to": 2}, "ranks": {"from": 3, "to": 2}}
    assert job.events("resume")[-1]["changes"] == changes
    assert "changed parallel.tensor: 1 -> 2" in job.output()
    for ours, theirs in zip(
        *(last_records(run, ["loss", "grad_norm"]) for run in (job, calm)), strict=True
    ):
        assert ours == pytest.approx(theirs, rel=1e-5)

    evaluated = braid(
        "eval", job.folder / "config.json", "parallel.tensor=1", "parallel.pipeline=2", ranks=2
    )
    loss = float(evaluated.stdout.split(" loss ")[1].split()[0])
    assert loss == pytest.approx(calm.events("eval")[-1]["loss"], rel=1e-5)


def test_a_finished_run_or_another_shape_leaves_the_folder_alone(start, short):
    job = start(1, {**short, "train.steps": 2}, "run").finish()
    before = stored.snapshot(job.folder)
    again = start(1, {**short, "train.steps": 2, "optimizer.lr": 1}, "run").finish()
    assert "raise train.steps or set another output" in again.output()
    huge = {"model.hidden": 65536, "model.layers": 1000}
    refused = start(2, {**short, **huge}, "run").finish(2)
    assert "model.layers is 2 there and 1000 here" in refused.output()
    after = stored.snapshot(job.folder)
    assert [path.name for path in before | after if before.get(path) != after.get(path)] == ["lock"]

    (job.folder / "metrics.jsonl").unlink()  # as if only the rest had been copied
    larger = start(1, {**short, "train.steps": 3, "train.global_batch": 12}, "run").finish()
    assert larger.events("step")[-1]["tokens_seen"] == (6 + 6 + 12) * 16
    state = json.loads((stored.folder_of(job.folder, 3) / "manifest.json").read_text())["state"]
    assert state["data"]["samples"] == 24


def test_a_branch_takes_the_parts_that_it_names(start, short):
    trunk = start(1, {**short, "train.precision": "bf16"}, "trunk").finish()
    fork = {
        **short,
        "train.precision": "bf16",
        "checkpoint.from": str(stored.folder_of(trunk.folder, 7)),
    }
    before = stored.snapshot(trunk.folder)
    whole = start(1, fork).finish()
    stored.assert_identical(stored.folder_of(whole.folder, 12), stored.folder_of(trunk.folder, 12))

    frozen = {"optimizer.lr": 0, "optimizer.min_lr": 0, "train.steps": 1}
    assert "checkpoint.restore" in start(1, {**fork, **frozen}).finish(2).output()
    weights = start(2, {**fork, **frozen, "checkpoint.restore": ["weights"]}).finish()
    ours = stored.read_tensors(stored.folder_of(weights.folder, 1))
    theirs = stored.read_tensors(stored.folder_of(trunk.folder, 7))
    assert all((ours[name] == theirs[name]).all() for name in ours if name.startswith("weights/"))
    assert (ours["optimizer/steps"], theirs["optimizer/steps"]) == (1, 7)
    assert weights.events("step")[0]["loss"] < trunk.events("step")[0]["loss"] - 0.5

    data = start(
        1, {**fork, **frozen, "checkpoint.restore": ["weights", "data"], "model.dropout": 0}
    ).finish()
    state = json.loads((stored.folder_of(data.folder, 1) / "manifest.json").read_text())["state"]
    assert (state["data"]["samples"], state["tokens_seen"]) == (8 * 6, 6 * 16)
    assert stored.snapshot(trunk.folder) == before


def test_the_monitor_saves_and_stops_and_the_lock_keeps_others_out(start):
    job = start(2, {"checkpoint.keep": 0}, "run")
    job.ask("/checkpoint", "POST")
    step = job.wait_for(lambda: job.events("checkpoint"))[0]["step"]
    job.wait_for(lambda: job.get("/status").get("checkpoint_step") == step)
    holder = f"process {job.pid_of(0)} on "
    assert holder in start(1, {}, "run").finish(2).output()
    assert f"running (rank 0 is {holder}" in braid("status", job.folder).stdout

    job.stop()
    assert "killed or crashed" in braid("status", job.folder).stdout
    (job.folder / "monitor.url").unlink()
    job = start(2, {"checkpoint.keep": 0}, "run")
    job.wait_for_steps(1)
    charted = job.get("/history")["step"]
    assert charted[0] <= step < charted[-1] and charted == sorted(set(charted))
    job.ask("/stop", "POST")
    end = job.finish().events("end")[-1]
    assert end["reason"] == "stopped"
    assert stored.steps_in(job.folder) == [step, end["step"]]
    assert job.events("step")[-1]["step"] == end["step"]
    status = braid("status", job.folder).stdout
    assert "on request" in status and f"saved   step {end['step']:,} in" in status


def test_the_clock_saves_and_the_time_limit_counts_from_the_launch(start):
    job = start(2, {"checkpoint.every_minutes": 0.001})
    job.wait_for(lambda: len(job.events("checkpoint")) >= 4)
    job.stop()
    launched = {"BRAID_LAUNCH_TIME": str(time.time() - 3600)}
    late = start(2, {"train.max_minutes": 60}, environment=launched).finish(75)
    assert [(end["reason"], end["step"]) for end in late.events("end")] == [("time_limit", 1)]
    assert stored.steps_in(late.folder) == [1]


def test_the_time_limit_cuts_an_evaluation_short_and_keeps_the_step(start, tmp_path):
    with (tmp_path / "corpus").open("wb") as corpus:
        corpus.truncate(10**10)  # sparse, and days of evaluating
    endless = {
        "data.train": as_bytes(tmp_path / "corpus"),
        "train.eval_batches": 10**9,
        "train.eval_every": 1,
    }
    job = start(2, {**endless, "checkpoint.every": 1, "train.max_minutes": 0.07}).finish(75)
    assert job.events("eval") == []
    assert stored.names_in(job.folder) == ["step-00000001"]


def test_a_run_that_diverged_says_where_to_go_back_to(start, short, tmp_path):
    start(1, {**short, "train.steps": 4}, "run").finish()
    ruinous = {**short, "train.steps": 100, "checkpoint.keep": 2, "optimizer.lr": 1e30}
    for settings in (ruinous, {**short, "train.steps": 100}):
        job = start(1, settings, "run").finish(1)
        good = stored.folder_of(job.folder, 4)
        assert "since step 6: first in " in job.output()
        assert f"optimizer.lr, in another output, with checkpoint.from={good}" in job.output()
    assert (
        "set another output"
        in start(1, {**short, "checkpoint.from": str(good)}, "run").finish(2).output()
    )
    assert (
        "set checkpoint.from" in start(1, short, "run/checkpoints/step-00000004").finish(2).output()
    )

    config = json.loads((job.folder / "config.json").read_text())
    del config["model"]
    (tmp_path / "shapeless.json").write_text(json.dumps(config))
    branch = [
        tmp_path / "shapeless.json",
        f"checkpoint.from={good}",
        f"output={tmp_path / 'branch'}",
    ]
    assert "5/5  loss" in braid("train", *branch, "train.steps=5").stdout
    assert (
        "changed model.rope_theta: 10000.0 -> 9.0"
        in braid("eval", *branch, "model.rope_theta=9").stdout
    )


def test_the_version_1_fixture_opens_and_trains_on(tmp_path):
    fixture = ROOT / "tests/fixtures/checkpoint-v1"
    assert len(stored.read_tensors(fixture / "step-00000003")) == 3 * 10 + 3
    settings = [f"data.train={fixture / 'corpus.txt'}", f"output={tmp_path}", "train.device=cpu"]
    braid(
        "train", fixture / "config.json", f"checkpoint.from={fixture / 'step-00000003'}", *settings
    )
    records = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    losses = [record["loss"] for record in records if record["event"] == "step"]
    assert losses == pytest.approx(
        json.loads((fixture / "later-losses.json").read_text()), rel=1e-5
    )
    assert braid("sample", fixture / "step-00000003", "--prompt", "é").stdout.startswith("é")


def test_a_flag_may_have_underscores_and_a_prompt_keeps_its_own():
    checkpoint = ROOT / "tests/fixtures/checkpoint-v1/step-00000003"
    printed = braid("sample", checkpoint, "--prompt", "--a_b", "--max_tokens", "1").stdout
    assert printed.startswith("--a_b")
