"""Which checkpoints a job keeps, and whose folder it writes in."""

import os
import random
import shutil
import signal
import subprocess

import numpy as np
import pytest
from conftest import BIN, ROOT, braid, braidrun, disk_fault

stored = pytest.importorskip("stored")

EACH_STEP = {"checkpoint.every": 1, "optimizer.warmup_steps": 0}


def save(job):
    """Has a live job save, and returns that step."""
    count = len(job.events("checkpoint"))
    job.ask("/checkpoint", "POST")
    return job.wait_for(lambda: job.events("checkpoint")[count:])[0]["step"]


def losses_of(job):
    return np.array(list({step["step"]: step["loss"] for step in job.events("step")}.values()))


def test_a_slow_divergence_keeps_the_checkpoint_from_its_lowest_losses(start, tmp_path):
    """The text gets ever noisier, which unlike too high a rate gives one curve on any CPU.

    The run is broken once as the loss turns.
    """
    draws, tokens = random.Random(0), 8 * 16
    noise = (max(step - 150, 0) / 2500 for step in range(901) for _ in range(tokens))
    letters = (draws.choice("klmnopqrstuv" if draws.random() < odds else "abcd") for odds in noise)
    (tmp_path / "text").write_text("".join(letters))
    settings = {"data.train": str(tmp_path / "text"), "data.shuffle": False, "checkpoint.every": 10}
    settings |= {"train.steps": 900, "train.micro_batch": 8, "data.split": "100,0"}
    drill = {"health.drill": {"rank": 0, "step": 155, "fault": "crash"}}
    job = start(braidrun(1, "--max-restarts=1"), settings | drill).finish()
    assert job.events("resume")
    means = np.convolve(losses_of(job), np.ones(20) / 20, "valid")  # of steps i + 1 to i + 20
    assert means[-1] > means.min() + 0.4

    divergence = job.events("divergence")[0]
    good = int(divergence["path"][-8:])
    assert good in stored.steps_in(job.folder) and len(stored.steps_in(job.folder)) <= 8
    assert means[good - 10] < means.min() + 0.15
    assert f"checkpoint.from={divergence['path']}" in job.output().split("900/900")[1]
    assert f"good    {divergence['path']}" in braid("status", job.folder).stdout


def test_later_spikes_do_not_push_out_the_checkpoint_from_before_the_first(start, tmp_path):
    def steps_of(count, letters):
        return bytes(random.Random(count).choices(letters, k=count * 8 * 16))

    parts = [b"abcdefgh" * 16 * 55]
    for first in range(128, 248, 20):  # the loss stays up, and each part has bytes that are new
        parts += [steps_of(40, b"0123"), steps_of(2, range(first, first + 20))]
    (tmp_path / "text").write_bytes(b"".join(parts) + b"a")
    settings = {"data.train": str(tmp_path / "text"), "data.shuffle": False, "data.split": "100,0"}
    job = start(1, settings | {"train.steps": 307, "checkpoint.every": 10}).finish()
    assert len(job.events("spike")) > 4
    assert job.events("divergence")[0]["path"] == str(stored.folder_of(job.folder, 50))
    assert stored.steps_in(job.folder)[0] == 50


def test_a_checkpoint_brings_its_trend_where_the_metrics_do_not(start, tmp_path):
    settings = {"train.steps": 60, "train.micro_batch": 8, "checkpoint.every": 5}
    trunk = start(1, settings).finish().folder
    shutil.copytree(trunk / "checkpoints", tmp_path / "bare/checkpoints")
    ruinous = settings | {"train.steps": 120, "optimizer.lr": 1, "optimizer.min_lr": 1}
    bare = start(1, ruinous, "bare").finish()
    assert bare.events("divergence")[0]["path"] == str(stored.folder_of(bare.folder, 60))
    branch = start(1, ruinous | {"checkpoint.from": str(trunk)}).finish()
    assert [branch.events("divergence")[0][key] for key in ("step", "path")] == [62, None]


def test_a_healthy_run_keeps_only_its_newest(start):
    job = start(1, {"train.steps": 400, "train.micro_batch": 8, "checkpoint.every": 10}).finish()
    assert stored.steps_in(job.folder) == [380, 390, 400]
    assert not job.events("divergence")


@pytest.mark.parametrize(("keep", "left"), [(0, [1, 2, 3, 4, 5, 6]), (7, [3, 4, 5, 6])])
def test_what_was_saved_to_be_kept_outlives_a_resume_that_forgets_to_say_so(start, keep, left):
    start(1, EACH_STEP | {"train.steps": 6, "checkpoint.keep": keep}, "run").finish()
    job = start(1, EACH_STEP | {"train.steps": 12}, "run").finish()
    assert stored.steps_in(job.folder) == [*left, 10, 11, 12]


def test_each_manifest_is_read_once_however_many_saves_follow(start, tmp_path):
    start(1, EACH_STEP | {"train.steps": 20, "checkpoint.keep": 0}, "run").finish()
    logging = disk_fault("") | {"DISK_LOG": str(tmp_path / "calls")}
    start(1, EACH_STEP | {"train.steps": 40}, "run", logging).finish()
    calls = (tmp_path / "calls").read_text().splitlines()
    for step in (5, 25):
        manifest = stored.folder_of(tmp_path / "run", step) / "manifest.json"
        assert calls.count(f"read {manifest}") == 1


@pytest.mark.parametrize("name", ["step-00000004-last", "partial-good", "../checkpoints.bak/it"])
def test_a_renamed_newest_checkpoint_is_not_skipped(start, tmp_path, name):
    settings = {"train.steps": 4, "optimizer.warmup_steps": 0, "checkpoint.every": 2}
    run = start(1, settings, "run").finish().folder
    renamed = (run / "checkpoints" / name).resolve()
    renamed.parent.mkdir(exist_ok=True)
    stored.folder_of(run, 4).rename(renamed)
    (run / "checkpoints/best").symlink_to(stored.folder_of(run, 2))
    settings["train.steps"] = 6
    assert str(renamed) in start(1, settings, "run").finish(2).output()
    assert str(renamed) in braid("export", run, tmp_path / "out", status=2).stderr
    assert str(renamed) in braid("status", run).stdout

    stored.folder_of(run, 4).symlink_to(name)
    job = start(1, settings | {"train.steps": 12}, "run").finish()
    assert [record["step"] for record in job.events("resume")] == [4]
    assert stored.read_tensors(renamed) and stored.read_tensors(run / "checkpoints/best")


def test_a_job_follows_its_renamed_folder_through_a_restart(start, tmp_path):
    old = start(braidrun(2, "--max-restarts=1"), {"checkpoint.keep": 1}, "run")
    first = save(old)
    old.folder = old.folder.rename(tmp_path / "renamed")
    new = start(1, EACH_STEP | {"train.steps": 2}, "run").finish()
    before = stored.snapshot(new.folder)

    second = save(old)
    assert second > first and stored.steps_in(old.folder) == [second]
    assert old.events("checkpoint")[-1]["path"] == str(stored.folder_of(old.folder, second))
    os.kill(old.pid_of(1), signal.SIGKILL)
    assert old.wait_for(lambda: old.events("resume"))[0]["step"] == second
    old.wait_for_training().process.terminate()
    assert stored.steps_in(old.finish(75).folder)[0] > second
    assert f"needs output={old.folder}" in old.output() and old.events("crash")
    assert stored.snapshot(new.folder) == before


@pytest.mark.parametrize("whole", [True, False])
def test_a_job_whose_folder_is_deleted_saves_beside_it_and_ends(start, tmp_path, whole):
    old = start(braidrun(2, "--max-restarts=1"), {"optimizer.schedule": "constant"}, "run")
    old.wait_for_training()
    ranks = [old.pid_of(rank) for rank in (0, 1)]
    for pid in ranks:  # so that the new run is there before the old job looks
        os.kill(pid, signal.SIGSTOP)
    for item in [old.folder] if whole else list(old.folder.iterdir()):
        shutil.rmtree(item) if item.is_dir() else item.unlink()
    new = start(1, EACH_STEP | {"train.steps": 2}, "run").finish()
    before = stored.snapshot(new.folder)
    for pid in ranks:
        os.kill(pid, signal.SIGCONT)

    rescued = tmp_path / "run.rescued-1"
    assert f"saved in '{rescued}'" in old.finish(2).output()
    assert stored.snapshot(new.folder) == before
    (step,) = stored.steps_in(rescued)
    assert f"step {step}  loss" in braid("eval", rescued).stdout
    settings = {"optimizer.schedule": "constant", "optimizer.warmup_steps": 0}
    again = start(1, settings | {"train.steps": step + 1}, rescued.name).finish()
    assert [record["step"] for record in again.events("step")] == [step + 1]


def test_ranks_that_do_not_share_the_folder_are_refused_before_they_train(tmp_path):
    for rank in "01":
        (tmp_path / rank).mkdir()
    train = [BIN / "braid", "train", ROOT / "configs/tiny.json", f"data.train={ROOT / 'LICENSE'}"]
    command = [*braidrun(2), "sh", "-c", 'cd "$RANK" && exec "$@"', "sh", *train, "monitor.port=0"]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False
    )
    assert done.returncode == 2 and "must share the file system" in done.stderr
    assert "loss" not in done.stdout


def test_a_live_job_does_not_prune_what_is_being_read(start, tmp_path):
    live = start(1, {"checkpoint.keep": 1})
    config = live.folder / "config.json"
    for name, words in {
        "export": lambda _: ["export", live.folder, tmp_path / "out"],
        "eval": lambda _: ["eval", config],
        "sample": lambda folder: ["sample", folder, "--max-tokens=1"],
        "branch": lambda folder: [
            *("train", config, f"checkpoint.from={folder}", 'checkpoint.restore=["weights"]'),
            *("train.steps=1", "optimizer.warmup_steps=0", f"output={tmp_path / 'branch'}"),
        ],
    }.items():
        folder = stored.folder_of(live.folder, save(live))
        calls, go = tmp_path / f"{name}-calls", tmp_path / f"{name}-go"
        held_up = disk_fault("0 read manifest 1 wait", go) | {"DISK_LOG": str(calls)}
        lone_rank = {"RANK": "0", "WORLD_SIZE": "1", "OMP_NUM_THREADS": "1"}
        with subprocess.Popen(
            [BIN / "braid", *words(folder)],
            cwd=ROOT,
            env=os.environ | held_up | lone_rank,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as reader:
            try:
                live.wait_for(calls.exists)
                save(live)
                was_kept = folder.exists()
            finally:
                go.touch()
            said = reader.communicate(timeout=120)[0].decode(errors="replace")
        assert was_kept and reader.returncode == 0, said
    assert [save(live)] == stored.steps_in(live.folder)
