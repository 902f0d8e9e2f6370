"""Other launchers start braid, and braidrun starts other programs."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from conftest import BIN, braidrun

stored = pytest.importorskip("stored")

SETTINGS = {"train.steps": 8, "checkpoint.every": 2, "parallel.tensor": 2, "health.timeout_s": 3}
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "4"]
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")

# Nothing in it knows of Braid. Its first try fails, once the group is in use.
PYTORCH_PROGRAM = """
import os, sys, torch, torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

@record
def main():
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    model(torch.tensor([[dist.get_rank() * 1.0]])).backward()
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and dist.get_rank() == 1:
        raise ValueError("the first try")
    dist.barrier()
    print(f"{sys.argv[1]} has {model.module.weight.grad.item()}")
    dist.destroy_process_group()

main()
"""


def torchrun(*flags):
    pytest.importorskip("torch")
    return [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python", *flags]


def assert_equals_braidruns(job, start):
    ours = start(4, SETTINGS).finish()
    stored.assert_identical(stored.folder_of(job.folder, 8), stored.folder_of(ours.folder, 8))


def test_torchrun_starts_braid_and_restarts_it_on_a_store_with_old_keys(start):
    drills = [{"fault": "crash", "rank": 2, "step": 4}, {"fault": "hang", "rank": 0, "step": 7}]
    launcher = torchrun("--nproc-per-node=4", "--max-restarts=2")
    job = start(launcher, SETTINGS | {"health.drill": drills}).finish()
    assert [fault["ranks"] for fault in job.events("crash") + job.events("hang")] == [[2], [0]]
    assert_equals_braidruns(job, start)


def test_a_signal_to_torchrun_saves(start):
    job = start(torchrun("--nproc-per-node=2")).wait_for_training()
    job.process.terminate()
    (end,) = job.finish(1).events("end")
    assert end["reason"] == "signal" and stored.steps_in(job.folder) == [end["step"]]


def test_braidrun_gives_the_variables_that_torchrun_gives():
    def variables(launcher):
        flags = ["--nproc-per-node=2", "--role=r", "--local-ranks-filter=1", "--tee=1", "env"]
        done = subprocess.run([*launcher, *flags], capture_output=True, text=True, check=True)
        lines = [line.removeprefix("[r1]:") for line in done.stdout.splitlines()]
        pairs = (line.split("=", 1) for line in lines if "=" in line)
        return {name: value for name, value in pairs if name not in os.environ}

    ours, theirs = variables([BIN / "braidrun"]), variables(torchrun())
    assert theirs["RANK"] == "1"
    assert theirs.keys() <= ours.keys()
    differing = {name for name in theirs if ours[name] != theirs[name]}
    particular = {"ERROR_FILE", "RUN_ID", "SIGNALS_TO_HANDLE"}
    assert differing <= {"MASTER_ADDR", "MASTER_PORT", *(f"TORCHELASTIC_{n}" for n in particular)}


def test_braidrun_starts_and_restarts_a_pytorch_program(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "program.py").write_text(PYTORCH_PROGRAM)
    done = subprocess.run(
        [*braidrun(3, "--max_restarts=1"), tmp_path / "program.py", "rank ${local_rank}"],
        env={**os.environ, "PYTHON_EXEC": sys.executable},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert all(f"rank {rank} has 1.0" in done.stdout for rank in range(3))
    cause, restart = (line for line in done.stderr.splitlines() if line.startswith("braidrun: "))
    assert "rank 1 (pid" in cause and "status 1: ValueError: the first try" in cause
    assert restart == "braidrun: restarting (1 of 1)"


@needs_mpi
def test_mpirun_starts_braid(start):
    assert_equals_braidruns(start(MPIRUN, SETTINGS).finish(), start)


@needs_mpi
@pytest.mark.parametrize("rank", [0, 2])
def test_under_mpirun_a_frozen_rank_is_named_once_even_if_it_serves_the_store(start, rank):
    job = start(MPIRUN, {"health.timeout_s": 3}).wait_for_training()
    os.kill(job.pid_of(rank, "OMPI_COMM_WORLD_RANK"), signal.SIGSTOP)
    (hang,) = job.finish(1).events("hang")
    assert hang["ranks"] == [rank] and job.output().count(hang["message"]) == 1


@needs_mpi
def test_mpirun_passes_on_sigusr1_and_status_75(start):
    job = start(MPIRUN).wait_for_training()
    job.process.send_signal(signal.SIGUSR1)
    (end,) = job.finish(75).events("end")
    assert stored.steps_in(job.folder) == [end["step"]]
