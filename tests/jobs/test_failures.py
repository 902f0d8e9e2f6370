"""A job that fails names the cause, and goes on from a good checkpoint."""

import os
import random
import re
import shlex
import signal
import subprocess
import time

import pytest
from conftest import BIN, as_bytes, braid, braidrun, disk_fault, memory_limit

stored = pytest.importorskip("stored")

SHORT = {"train.steps": 14, "checkpoint.every": 3, "model.dropout": 0.1, "health.timeout_s": 3}


def with_restarts(ranks):
    return [BIN / "braidrun", f"--nproc-per-node={ranks}"]


def reasons(job):
    return [end["reason"] for end in job.events("end")]


def test_each_drill_strikes_once_and_the_run_equals_a_fault_free_one(start):
    settings = SHORT | {"parallel.pipeline": 2, "health.hash_check_every": 13}
    drills = [
        {"fault": "crash", "rank": 3, "step": 8, "phase": "backward"},
        {"fault": "hang", "rank": 0, "step": 11},
        {"fault": "flip", "rank": 1, "step": 13},
    ]
    job = start(with_restarts(4), settings | {"health.drill": drills}).finish()
    calm = start(4, settings).finish()
    stored.assert_identical(stored.folder_of(job.folder, 14), stored.folder_of(calm.folder, 14))
    assert reasons(job) == ["crash", "hang", "hash_mismatch", "finished"]
    # The crash may come while step 6 is still being written, but that save waited for step 3's.
    assert [record["step"] for record in job.events("resume")] in ([6, 9, 12], [3, 9, 12])
    (crash,), (hang,) = job.events("crash"), job.events("hang")
    assert crash["ranks"] == [3]
    assert (hang["ranks"], hang["step"], hang["waiting"]) == ([0], 11, [1, 2, 3])
    assert f"never entered {hang['operation']} number {hang['number']} " in hang["message"]
    assert job.output().count(hang["message"]) == 1
    assert job.output().count("restarting (1 of 3)") == 3, "each had a newer checkpoint"
    story = re.findall(r"^story +(\w+)", braid("status", job.folder).stdout, re.MULTILINE)
    assert story == ["crash", "resumed", "hang", "resumed", "hash_mismatch", "resumed"]


def test_failures_with_no_checkpoint_between_them_use_up_the_restarts(start):
    drills = [{"fault": "crash", "rank": 1, "step": step} for step in range(2, 7)]
    job = start(with_restarts(2), {"health.drill": drills}).finish(1)
    assert [crash["ranks"] for crash in job.events("crash")] == [[1]] * 4
    assert "giving up after 3 restarts with no new checkpoint" in job.output()
    assert not (job.folder / "checkpoints").exists(), "a survivor saved"


@pytest.mark.parametrize(
    ("layout", "phase", "words"),
    [
        ({"parallel.tensor": 2}, "backward", "of the tensor group of rank 0, and is stuck in a b"),
        ({}, "data", "of the data group of rank 0, and is stuck loading data"),
    ],
)
def test_a_hang_names_the_group_and_what_the_rank_is_doing(start, layout, phase, words):
    drill = {"fault": "hang", "rank": 1, "step": 4, "phase": phase}
    job = start(2, SHORT | layout | {"health.drill": drill}).finish(1)
    (cause,) = (line for line in job.output().splitlines() if line.startswith("braidrun: "))
    assert "at step 4, rank 1 (pid " in cause and words in cause
    assert cause.endswith("Merely waiting: rank 0")


def test_a_slow_save_is_no_hang_and_a_stuck_one_is(start, tmp_path):
    settings = SHORT | {"train.steps": 2, "health.timeout_s": 2}
    slow = start(2, settings, environment=disk_fault("1 write shard 1 wait", tmp_path / "go"))
    stuck = start(2, settings, environment=disk_fault("1 write shard 1 stall")).finish(1)
    (hang,) = stuck.events("hang")
    assert hang["ranks"] == [1] and "is stuck writing" in hang["message"]
    slow.wait_for(lambda: any(time.time() > step["time"] + 5 for step in slow.events("step")))
    (tmp_path / "go").touch()
    assert reasons(slow.finish()) == ["finished"]


def test_a_slow_load_is_no_hang_and_a_signal_does_not_wait_for_a_stuck_one(start):
    settings = {"train.steps": 2, "health.timeout_s": 2}
    start(2, settings, "run").finish()
    slow = start(2, settings | {"train.steps": 3}, "run", disk_fault("0 read shard 1 slow"))
    assert reasons(slow.finish()) == ["finished", "finished"]
    assert slow.events("resume")[0]["load_s"] > settings["health.timeout_s"]

    stuck = start(with_restarts(2), {}, "run", disk_fault("1 read shard 1 stall"))
    stuck.wait_for(lambda: "layout" in stuck.output())
    os.kill(stuck.pid_of(1), signal.SIGUSR1)
    assert reasons(stuck.finish(75)) == ["finished", "finished"]


def test_a_crash_after_the_last_save_still_ends_in_an_evaluation(start):
    fault = disk_fault("0 fsync checkpoints 4 kill")  # once the checkpoint has its name
    job = start(with_restarts(2), {"train.steps": 3}, environment=fault).finish()
    assert reasons(job) == ["crash", "finished"]
    assert (len(job.events("step")), len(job.events("eval"))) == (3, 1)


def test_a_run_folder_that_hangs_does_not_hang_the_launcher(start, tmp_path):
    job = start(2).wait_for_training()
    os.mkfifo(tmp_path / "pipe")  # which nobody can open
    (tmp_path / "pipe").rename(job.folder / "metrics.jsonl")
    os.kill(job.pid_of(1), signal.SIGKILL)
    assert "was killed by signal 9" in job.finish(1).output()


WRAPPER = ["sh", "-c", '"$@"; exit $?', "sh"]


@pytest.mark.parametrize(
    ("sent", "rank", "wrapper"),
    [(signal.SIGUSR1, None, []), (signal.SIGTERM, 1, []), (signal.SIGTERM, None, WRAPPER)],
)
def test_a_signal_saves_one_agreed_step(start, sent, rank, wrapper):
    job = start([*with_restarts(2), *wrapper], {"parallel.pipeline": 2}).wait_for_training()
    os.kill(job.process.pid if rank is None else job.pid_of(rank), sent)
    (end,) = job.finish(75).events("end")
    assert (end["reason"], end["signal"]) == ("signal", sent.name)
    assert rank in (None, *end["signalled"])
    assert stored.steps_in(job.folder) == [end["step"]] == [job.events("step")[-1]["step"]]
    assert stored.read_tensors(stored.folder_of(job.folder, end["step"]))
    assert f"by {sent.name}" in braid("status", job.folder).stdout


def test_a_wrapper_that_loses_the_status_hides_nothing(start):
    piped = [*with_restarts(2), "sh", "-c", '"$@" | cat', "sh"]
    drills = [{"fault": "hang", "rank": 1, "step": 2}, {"fault": "crash", "rank": 0, "step": 5}]
    job = start(piped, SHORT | {"health.drill": drills}).finish()
    assert reasons(job) == ["hang", "crash", "finished"]
    assert job.events("crash")[0]["ranks"] == [0]
    assert "train.steps?" in start(piped, {"train.stpes": 1}).finish(2).output()
    start(piped, {"train.max_minutes": 0.001}).finish(75)


def test_a_wrapper_may_run_one_command_after_another(start):
    both = ["sh", "-c", 'braid=$1; shift 2; $braid train "$@" && $braid eval "$@"', "sh"]
    job = start([*braidrun(2), *both], {"train.steps": 2}).finish()
    assert job.output().count("perplexity") == 2


def test_ranks_with_different_configs_are_refused(start):
    differing = ["sh", "-c", 'exec "$@" optimizer.lr=0.1${local_rank}', "sh"]
    job = start([*with_restarts(2), *differing]).finish(2)
    assert "rank 1 differs from rank 0's: optimizer.lr is 0.1 there and 0.11 here" in job.output()


def test_without_a_launcher_the_record_has_the_crash_and_a_past_drill_gets_a_notice(start):
    settings = SHORT | {"health.drill": {"fault": "crash", "rank": 0}}
    start([], settings, "run").finish(-signal.SIGKILL)
    job = start([], settings, "run").finish()
    assert "is past" not in job.output()
    assert "fault   crash at step" in braid("status", job.folder).stdout
    late = {"train.steps": 15, "health.drill": {"fault": "nan", "rank": 0}}
    assert "step 5 is past" in start([], late, "run").finish().output()


def test_a_save_that_outlasts_the_shutdown_timeout_is_a_failure(start):
    launcher = braidrun(2, "--shutdown-timeout=1", "--max-restarts=3")
    job = start(launcher, environment=disk_fault("1 write shard 1 stall")).wait_for_training()
    job.process.terminate()
    assert "after 1 s (--shutdown-timeout)" in job.finish(1).output()
    assert stored.steps_in(job.folder) == [] and not job.processes()


def test_running_out_of_memory_says_how_much_and_what_would_help(start):
    huge = {"train.global_batch": 1 << 16, "train.micro_batch": 1 << 15}
    wide = {"model.ffn": 1 << 16, "model.hidden": 16}
    job = start([*braidrun(2), *memory_limit()], huge | wide).finish(1)
    (cause,) = (line for line in job.output().splitlines() if line.startswith("braidrun: "))
    assert re.search(r"in step 1, the host's memory ran out when [\d.]+ [GT]B more was", cause)
    assert "train.micro_batch below 32768" in cause


def test_endless_non_finite_steps_name_the_layer_and_the_rank(start):
    drills = [
        {"fault": "nan", "rank": 0, "step": 2},
        {"fault": "nan", "rank": 3, "step": 5, "until": 99},
    ]
    job = start(4, {"parallel.pipeline": 2, "health.drill": drills}).finish(1)
    assert [record["step"] for record in job.events("skipped")] == [2, *range(5, 25)]
    (end,) = job.events("end")
    assert (end["reason"], end["ranks"]) == ("non-finite", [3])
    assert "since step 5: first in the output of blocks.1 on rank 3" in job.output()


@pytest.mark.parametrize(("first", "status"), [(6, 1), (7, 0)])
def test_five_non_finite_steps_at_the_end_are_no_success(start, first, status):
    drill = {"fault": "nan", "rank": 1, "step": first, "until": 10}
    start(2, {"train.steps": 10, "health.drill": drill}).finish(status)


def test_a_spike_names_its_file_and_its_overrides_train_as_if_it_were_not_there(start, tmp_path):
    tokens_in_a_step = 8 * 16
    texts = {
        "before": b"abcdefgh" * (50 * tokens_in_a_step // 8),
        "the noise": random.Random(0).randbytes(2 * tokens_in_a_step),
        "after": b"abcdefgh" * (50 * tokens_in_a_step // 8),
    }
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text + b"a")  # the last label
    paths = [str(tmp_path / name) for name in texts]
    settings = {
        "data.train": [*map(as_bytes, paths)],
        "data.shuffle": False,
        "data.split": "100,0",
        "train.steps": 80,
        "checkpoint.every": 8,
        "checkpoint.keep": 1,
    }
    job = start(2, settings).finish()
    (spike,) = job.events("spike")
    assert spike["steps"] == [51, 52]
    assert spike["files"][0] == {"path": paths[1], "samples": 16}
    assert f"checkpoint.from={stored.folder_of(job.folder, 48)}" in spike["overrides"]

    typed = shlex.split(job.output().split("add: ")[1].splitlines()[0])
    braid("train", job.folder / "config.json", *typed, ranks=2)
    clean = start(2, settings | {"data.train": [paths[0], paths[2]]}).finish()
    mended = job.folder.with_name(job.folder.name + "-past-51")
    stored.assert_identical(stored.folder_of(mended, 80), stored.folder_of(clean.folder, 80))
    assert not clean.events("spike")


@pytest.mark.parametrize(
    ("fault", "status", "parts"),
    [
        ("throw", 1, ["rank 1 (pid", "out of luck"]),
        ("hang", 1, ["no progress for 5 s", "at step 3, rank 1 (pid"]),
        ("slow", 0, ["rank 1 (", "from compute"]),
    ],
)
def test_a_program_that_uses_the_library_names_its_rank_too(fault, status, parts):
    command = [*braidrun(2), BIN / "faulty_library_user", fault]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    said = done.stdout + done.stderr
    assert done.returncode == status and all(part in said for part in parts), said
