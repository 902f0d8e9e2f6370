"""Ctrl-C and a closed terminal save, as SIGTERM does."""

import os
import signal
import sys

import pytest
from conftest import BIN, braidrun, disk_fault
from terminals import WITH_SIGNALS, terminal_fixture  # noqa: F401

stored = pytest.importorskip("stored")

CTRL_C = b"\x03"
TEE = ["bash", "-c", '"$@" | tee /dev/null', "bash"]
IN_BACKGROUND = ["sh", "-c", '"$@" & wait', "sh"]  # which makes it ignore SIGINT


def fault_of_rank_0(text, folder):
    """It is mended by a file `go` in the folder."""
    (folder / "calls").touch()
    return disk_fault(f"0 {text}", folder / "go") | {"RANK": "0", "DISK_LOG": str(folder / "calls")}


def has_reached_a_shard(folder):
    return "/shard" in (folder / "calls").read_text()


def assert_saved_its_last_step(job, name):
    (end,) = job.events("end")
    assert (end["reason"], end["signal"]) == ("signal", name)
    assert stored.steps_in(job.folder) == [end["step"]] == [job.events("step")[-1]["step"]]
    assert stored.read_tensors(stored.folder_of(job.folder, end["step"]))


# braid dies of the signal, so that a shell's script ends too, and a shell calls that 128 + n.
@pytest.mark.parametrize(
    ("launcher", "status", "name"),
    [
        ([], -signal.SIGINT, "SIGINT"),
        (TEE, -signal.SIGINT, "SIGINT"),
        (["timeout", "900"], None, "SIGINT"),  # which sends it again
        (braidrun(2), 130, "SIGINT"),
        ([*braidrun(2), *TEE], 130, "SIGINT"),
        ([*braidrun(2), *IN_BACKGROUND], 130, "SIGTERM"),
    ],
)
def test_ctrl_c_saves(start, terminal, launcher, status, name):
    job = start([*terminal.prefix, *launcher]).wait_for_training()
    terminal.type(CTRL_C)
    job.process.wait(timeout=120)
    assert job.process.returncode in ([status] if status else [130, -signal.SIGINT])
    assert_saved_its_last_step(job, name)


@pytest.mark.parametrize(("launcher", "status"), [([], -signal.SIGHUP), (braidrun(2), 129)])
def test_closing_the_terminal_saves_though_sighup_comes_twice(
    start, terminal, tmp_path, launcher, status
):
    held = fault_of_rank_0("write shard 1 wait", tmp_path)
    job = start([*terminal.prefix, *launcher], environment=held)
    job.wait_for_training()
    terminal.close()
    job.wait_for(lambda: has_reached_a_shard(tmp_path))
    os.killpg(job.process.pid, signal.SIGHUP)
    (tmp_path / "go").touch()
    assert_saved_its_last_step(job.finish(status), "SIGHUP")


@pytest.mark.parametrize(("launcher", "status"), [([], -signal.SIGINT), (braidrun(2), 130)])
def test_a_second_ctrl_c_does_not_wait_for_the_save(start, terminal, tmp_path, launcher, status):
    stuck = fault_of_rank_0("write shard 1 stall", tmp_path)
    job = start([*terminal.prefix, *launcher], {"health.timeout_s": 0}, environment=stuck)
    job.wait_for_training()
    terminal.type(CTRL_C)
    job.wait_for(lambda: "a second one ends it at once" in terminal.read())
    terminal.type(CTRL_C)
    job.finish(status)
    assert not job.events("checkpoint") and not job.processes()


@pytest.mark.parametrize(("launcher", "status"), [([], -signal.SIGINT), (braidrun(2), 130)])
def test_ctrl_c_does_not_wait_for_a_start_up(start, terminal, tmp_path, launcher, status):
    start([], {"train.steps": 1}, "run").finish()
    stuck = fault_of_rank_0("read shard 1 stall", tmp_path)
    job = start([*terminal.prefix, *launcher], {"health.timeout_s": 0}, "run", stuck)
    job.wait_for(lambda: has_reached_a_shard(tmp_path))
    terminal.type(CTRL_C)
    assert stored.steps_in(job.finish(status).folder) == [1]


@pytest.mark.parametrize("launcher", [[], braidrun(1)])
def test_under_nohup_a_closed_terminal_changes_nothing(start, terminal, launcher):
    ignoring = ["env", "--ignore-signal=HUP"]  # nohup itself would leave a nohup.out
    job = start([*terminal.prefix, *ignoring, *launcher]).wait_for_training()
    terminal.close()
    job.wait_for_steps(50)
    job.process.terminate()
    assert_saved_its_last_step(job.finish(75), "SIGTERM")


def test_sigint_to_torchrun_saves(start):
    pytest.importorskip("torch")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]
    job = start([*WITH_SIGNALS, *torchrun, "--nproc-per-node=2"]).wait_for_training()
    job.process.send_signal(signal.SIGINT)
    assert_saved_its_last_step(job.finish(1), "SIGINT")


def test_sigquit_ends_at_once(start):
    launcher = ["env", "--default-signal=QUIT", "prlimit", "--core=0", BIN / "braidrun"]
    job = start(launcher).wait_for_training()
    job.process.send_signal(signal.SIGQUIT)
    assert [end["reason"] for end in job.finish(131).events("end")] == ["interrupted"]
