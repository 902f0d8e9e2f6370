"""Islands through the real programs: their results, their checkpoints and their failures."""

import json
import os
import shutil
import signal

import pytest
from conftest import braid

stored = pytest.importorskip("stored")

# Local steps start after step 3, with outer syncs after steps 7, 11 and 13.
ISLANDS = {
    "islands": {"count": 2, "start_step": 3, "sync_every": 4},
    "train.steps": 13,
    "optimizer.eps": 1e-3,
    "optimizer.warmup_steps": 2,
    "model.dropout": 0.1,
    "checkpoint.keep": 0,
}
ENDLESS = ISLANDS | {"train.steps": 1_000_000}


def tensors_at(job, step, prefix=""):
    tensors = stored.read_tensors(stored.folder_of(job.folder, step))
    return {name.removeprefix(prefix): v for name, v in tensors.items() if name.startswith(prefix)}


def branch_of(job, step):
    return {"checkpoint.from": str(stored.folder_of(job.folder, step))}


def losses_of(job):
    return {record["step"]: record["loss"] for record in job.events("step")}


@pytest.mark.parametrize(
    "settings",
    [
        {"islands.compression": "uniform8"},
        {"islands.compression": "float16", "train.precision": "fp8", "train.kernels": "reference"},
    ],
)
def test_a_run_resumes_bit_for_bit_before_between_and_at_outer_syncs(start, settings):
    settings = ISLANDS | settings
    calm = start(2, settings | {"checkpoint.every": 1}).finish()
    assert [meeting["step"] for meeting in calm.events("meeting")] == [7, 11, 13]
    assert not tensors_at(calm, 3, "outer/") and not tensors_at(calm, 3, "islands/")
    for step, have_met in [(7, True), (9, False), (13, True)]:
        first, second = (tensors_at(calm, step, f"{i}weights/") for i in ("", "islands/1/"))
        assert {(first[name] == second[name]).all() for name in first} == {have_met}
    for step in (3, 7, 9):
        resumed = start(2, settings | branch_of(calm, step)).finish()
        assert losses_of(resumed).items() <= losses_of(calm).items()
        stored.assert_identical(*(stored.folder_of(job.folder, 13) for job in (resumed, calm)))


def test_a_signal_saves_between_outer_syncs_and_another_layout_goes_on(start):
    settings = ISLANDS | {"islands.sync_every": 50, "train.steps": 30}
    paced = {"health.drill": {"fault": "slow", "rank": 0, "ms": 100}}
    job = start(4, settings | paced | {"parallel.tensor": 2}, "run")
    job.wait_for(lambda: len(job.events("step")) > 5)
    os.kill(job.pid_of(3), signal.SIGUSR1)
    (saved,) = job.finish(75).events("checkpoint")
    assert saved["step"] == job.events("step")[-1]["step"] < 30
    resumed = start(4, settings | {"optimizer.shard_weights": True}, "run").finish()
    calm = start(2, settings).finish()
    stored.assert_agree(*(tensors_at(run, 30, "weights/") for run in (resumed, calm)))


def test_damage_to_one_islands_shard_takes_all_back_to_before_local_steps(start):
    settings = ISLANDS | {"islands.compression": "uniform8", "checkpoint.every": 3}
    calm = start(2, settings).finish()
    run = calm.folder.with_name("damaged")
    shutil.copytree(calm.folder, run, ignore=shutil.ignore_patterns("step-*9", "step-*1[23]"))
    shard = stored.folder_of(run, 6) / "shard-00001.safetensors"
    shard.write_bytes(shard.read_bytes()[:-4] + b"oops")
    assert [
        record["step"] for record in start(2, settings, run.name).finish().events("resume")
    ] == [3]
    stored.assert_identical(*(stored.folder_of(folder, 13) for folder in (run, calm.folder)))


def test_notices_tell_of_local_steps_too_soon_or_never_or_not_yet_synced(start):
    job = start(2, ISLANDS | {"islands.start_step": 0, "checkpoint.every": 5}, "run").finish()
    assert "local steps from fresh weights" in job.output()
    shutil.rmtree(stored.folder_of(job.folder, 13))
    assert (
        "With train.steps=11 they sync"
        in start(2, ISLANDS | {"train.steps": 10}, "run").finish().output()
    )
    assert (
        "the islands take no local step" in start(2, ISLANDS | {"train.steps": 3}).finish().output()
    )


def test_with_one_island_left_a_run_goes_on_from_the_mean_and_loses_no_step(start):
    job = start(2, ISLANDS | {"checkpoint.every": 9}).finish()
    frozen = {"islands.count": 1, "optimizer.lr": 0, "optimizer.min_lr": 0}
    alone = start(1, ISLANDS | branch_of(job, 9) | frozen).finish()
    first, second = (tensors_at(job, 9, f"{i}weights/") for i in ("", "islands/1/"))
    means = {name: (first[name] + second[name]) / 2 for name in first}
    stored.assert_agree(tensors_at(alone, 13, "weights/"), means)
    assert not tensors_at(alone, 13, "outer/")
    assert "the mean of the checkpoint's 2 islands', whose outer state is dropped" in alone.output()


def test_evaluations_are_of_the_weights_that_a_checkpoint_gives(start):
    settings = {"train.eval_every": 9, "checkpoint.every": 9, "monitor.trace_steps": [7]}
    job = start(4, ISLANDS | settings | {"parallel.pipeline": 2}).finish()
    between, last = job.events("eval")
    assert between["loss"] == between["island_losses"][0] != between["island_losses"][1]
    assert "island_losses" not in last and last["tokens"] == between["tokens"]
    for record in (between, last):
        folder = stored.folder_of(job.folder, record["step"])
        words = [f"checkpoint.from={folder}", f"output={job.folder}-new", "parallel.pipeline=1"]
        printed = braid("eval", job.folder / "config.json", *words).stdout.split()
        assert ("outer syncs" in " ".join(printed)) == (record is between)
        assert float(printed[printed.index("loss") + 1]) == pytest.approx(record["loss"], 1e-5)
    assert "met     step 13, " in braid("status", job.folder).stdout
    events = json.loads((job.folder / "trace.json").read_text())["traceEvents"]
    assert sorted(event["pid"] for event in events if event["name"] == "meeting") == [0, 1, 2, 3]


def test_verify_and_bench_take_islands():
    words = ["configs/tiny.json", "islands.count=2", "parallel.tensor=2", "train.device=cpu"]
    assert "agrees with one process" in braid("verify", *words, ranks=4).stdout
    sheet = json.loads(
        braid("bench", *words, "--only=step", "--seconds=0.1", "--json", ranks=4).stdout
    )
    assert sheet["step"]["tokens_per_s"] > 0


def test_a_round_in_which_nobody_trains_changes_nothing(start):
    drills = [{"fault": "nan", "rank": rank, "step": 8, "until": 11} for rank in (0, 1)]
    job = start(2, ISLANDS | {"health.drill": drills, "checkpoint.every": 1}).finish()
    assert [m["tokens"] for m in job.events("meeting")] == [[256, 256], [0, 0], [128, 128]]
    for prefix in ("weights/", "outer/momentum/"):
        before, after = (tensors_at(job, step, prefix) for step in (7, 11))
        assert all((before[name] == after[name]).all() for name in before)


def test_a_weight_that_is_not_finite_stops_the_outer_sync_and_is_named(start):
    wild = {"optimizer": {"lr": 1e30, "weight_decay": 1e30}, "islands.start_step": 0}
    job = start(2, ISLANDS | wild | {"islands.sync_every": 1}).finish(1)
    (crash,) = job.events("crash")
    assert "after step 1, the weight embedding.tokens is not finite on rank 0" in crash["message"]
    assert crash["ranks"] == [0] and not job.events("checkpoint")


def test_an_outer_step_that_overflows_is_not_saved(start):
    wild = {"optimizer.lr": 1e12, "islands": {"count": 2, "start_step": 0, "outer_lr": 1e30}}
    job = start(2, wild | {"train.steps": 1}).finish(1)
    assert "the outer step has left the weight" in job.output() and not job.events("checkpoint")


def test_a_spike_that_an_outer_sync_causes_says_so(start):
    wild = {"islands.outer_lr": 300, "islands.start_step": 30, "train.steps": 38}
    (spike,) = start(2, ISLANDS | wild).finish().events("spike")
    assert spike["step"] == 35 and "try a lower islands.outer_lr" in spike["message"]


def test_an_island_that_stays_non_finite_ends_the_job(start):
    drill = {"fault": "nan", "rank": 1, "until": 100}
    job = start(2, ENDLESS | {"health.drill": drill}).finish(1)
    assert {tuple(record["islands"]) for record in job.events("skipped")} == {(1,)}
    assert [(end["reason"], end["ranks"]) for end in job.events("end")] == [("non-finite", [1])]
    assert "on rank 1 in island 1, as traced" in job.output()


@pytest.mark.parametrize(
    ("ranks", "settings", "buffer", "blamed", "islands"),
    [
        (3, {"islands.count": 3, "islands.start_step": 9}, "weight", [2], [2]),
        (3, {"islands.count": 3}, "shared weight", [2], [2]),
        (4, {}, "weight", [2, 3], [1]),
    ],
)
def test_a_flipped_bit_is_found_with_its_island(start, ranks, settings, buffer, blamed, islands):
    checks = {"health.hash_check_every": 2, "health.drill": {"fault": "flip", "rank": 2, "step": 8}}
    job = start(ranks, ISLANDS | checks | settings | {"train.global_batch": 24}).finish(1)
    (found,) = job.events("hash_mismatch")
    assert [found[k] for k in ("step", "buffer", "ranks", "islands")] == [
        8,
        buffer,
        blamed,
        islands,
    ]


def test_an_outer_sync_hides_no_flipped_bit(start):
    job = start(4, ISLANDS | {"health.drill": {"fault": "flip", "rank": 2}}).finish(1)
    assert job.events("hash_mismatch")[0]["step"] == 7


def test_a_straggler_and_then_a_hang_are_named_with_their_islands(start):
    drills = [{"fault": "slow", "rank": 3, "ms": 60}, {"fault": "hang", "rank": 2, "step": 47}]
    settings = {"health.drill": drills, "health.timeout_s": 5, "monitor.log_every": 5}
    job = start(4, ENDLESS | settings)
    job.wait_for(lambda: job.events("straggler"))
    assert [rank["island"] for rank in job.get("/straggler")["ranks"]] == [0, 0, 1, 1]
    assert job.get("/status")["meeting_bytes"] == job.events("meeting")[0]["bytes"] > 0
    assert "braid_meeting_seconds " in job.ask("/metrics")
    (slow,), (hang,) = job.finish(1).events("straggler"), job.events("hang")
    assert (slow["ranks"], slow["island"]) == ([3], 1) and "in island 1" in slow["message"]
    assert (hang["ranks"], hang["islands"], hang["step"]) == ([2], [1], 47)
    assert "in island 1 never entered" in hang["message"]
