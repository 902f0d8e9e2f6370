"""What the straggler detector says of a job that shares its cores with other work."""

import os
import subprocess

import pytest
from conftest import braidrun

CORES = sorted(os.sched_getaffinity(0))[:2]  # a test's job has these
pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")


@pytest.fixture
def busy_loops():
    """busy_loops(count, cores) runs that many, until the end of the test."""
    loops = []

    def start_loops(count, cores):
        pinned = ["taskset", "-c", ",".join(map(str, cores))]
        loop = ["timeout", "300", "sh", "-c", "while :; do :; done"]
        # Linux may share the cores out by session, and each rank has its own.
        loops.extend(
            subprocess.Popen([*pinned, *loop], start_new_session=True) for _ in range(count)
        )

    yield start_loops
    for loop in loops:
        loop.terminate()
        loop.wait()


def test_neither_a_rank_nor_the_network_is_blamed_when_the_host_gets_busy(start, busy_loops):
    job = start(2, {"train.global_batch": 4, "monitor.log_every": 5})
    job.wait_for_steps(30)
    for loops in (6, 10, 16):  # a machine that was busy already takes more to slow
        busy_loops(loops, CORES)
        job.wait_for_steps(50)
        if verdict := job.get("/straggler")["job"]:
            break
    assert job.events("straggler") == []
    assert "from network" not in job.output()
    assert verdict["cause"] == "throttling" and "Its cores are busy" in verdict["evidence"]


def test_a_rank_that_is_bound_to_a_busy_core_is_named(start, busy_loops):
    script = f'exec taskset -c $((RANK ? {CORES[1]} : {CORES[0]})) "$@"'
    launcher = [*braidrun(2), "sh", "-c", script, "sh"]
    job = start(launcher, {"model.hidden": 256, "monitor.log_every": 5})
    job.wait_for_steps(1)
    busy_loops(12, CORES[1:])
    job.wait_for(lambda: job.get("/straggler")["ranks"][1]["cause"] == "throttling")
    job.wait_for(lambda: "its cores are busier than its peers'" in job.output())
