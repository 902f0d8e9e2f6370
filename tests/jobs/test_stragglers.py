import os
import signal
import socket
import time

import pytest

PHASES = {"forward": "compute", "backward": "compute", "data": "data"}


def test_a_rank_delayed_in_each_phase_is_named_alone_in_each_layout(start):
    layouts = [
        (4, {}, [1, 3, 0]),
        (4, {"parallel.tensor": 4}, [0, 2, 3]),
        (3, {"parallel.pipeline": 3}, [2, 0, 1]),
        (8, {"parallel.tensor": 2, "parallel.pipeline": 2}, [5, 0, 6]),
    ]
    jobs = []
    for ranks, layout, culprits in layouts:
        drills = [
            {"fault": "slow", "rank": rank, "phase": phase, "ms": 60}
            | {"step": 5 + 35 * turn, "until": 39 + 35 * turn}
            for turn, (rank, phase) in enumerate(zip(culprits, PHASES, strict=True))
        ]
        settings = {"train.steps": 105, "monitor.log_every": 5, "health.drill": drills}
        jobs.append(start(ranks, layout | settings))

    for job, (_, _, culprits) in zip(jobs, layouts, strict=True):
        named = job.finish().events("straggler")
        expected = [([rank], cause) for rank, cause in zip(culprits, PHASES.values(), strict=True)]
        assert [(event["ranks"], event["cause"]) for event in named] == expected, job.output()
        assert [event["cleared"] for event in job.events("recovered")] == [
            [rank] for rank in culprits[:2]
        ]
        for event in named:
            assert event["slowdown"] > 2
            assert event["host"] == socket.gethostname()
            assert event["message"] in job.output()


def test_a_rank_throttled_from_outside_is_named_alone(start):
    job = start(4, {"parallel.tensor": 2})
    job.wait_for_steps(20)
    culprit = job.pid_of(2)

    def throttle():
        for action in (signal.SIGSTOP, signal.SIGCONT):
            os.kill(culprit, action)
            time.sleep(0.08)
        return job.get("/straggler")["stragglers"]

    assert job.wait_for(throttle) == [2]
    for _ in range(10):
        assert throttle() == [2]
    assert job.get("/straggler")["ranks"][2]["cause"] == "throttling"
    assert [event["ranks"] for event in job.events("straggler")] == [[2]]


def test_an_uneven_pipeline_raises_no_alarm(start):
    # The first stage has the embedding and two blocks, and the last has only the head.
    uneven = {"parallel.pipeline": 4, "parallel.partition": "uniform", "model.layers": 3}
    job = start(4, uneven | {"data.sequence_length": 128, "data.split": "100,0"})
    job.wait_for_steps(100)
    times = [rank["compute_ms"] for rank in job.get("/straggler")["ranks"]]
    assert max(times) > 2 * min(times)
    assert job.events("straggler") == []


def test_popular_experts_are_told_from_a_slow_rank(start):
    mixture = {"model.family": "mixtral", "model.experts": 4, "parallel.expert": 4}
    mixture |= {"model.ffn": 2048, "data.sequence_length": 64}
    # Every score underflows to zero, so all tokens go to the same expert.
    tied = {"model.experts_per_token": 1, "model.init_std": 1e-30, "optimizer.lr": 0}
    popular = start(4, mixture | tied | {"model.family": "qwen3_moe", "optimizer.min_lr": 0})
    named = popular.wait_for(lambda: popular.events("straggler"))[0]
    loads = [rank["expert_load"] for rank in popular.get("/straggler")["ranks"]]
    assert sorted(loads) == pytest.approx([0, 0, 0, 4])
    assert (named["ranks"], named["cause"]) == ([loads.index(max(loads))], "experts")
    popular.stop()

    slow = start(4, mixture | {"health.drill": [{"fault": "slow", "rank": 1, "step": 5, "ms": 60}]})
    named = slow.wait_for(lambda: slow.events("straggler"))[0]
    assert (named["ranks"], named["cause"]) == ([1], "compute")


def test_a_whole_job_that_slows_is_reported_without_blame(start):
    drills = [{"fault": "slow", "rank": rank, "step": 20, "phase": "data"} for rank in range(3)]
    job = start(3, {"train.global_batch": 6, "health.drill": drills})
    assert job.wait_for(lambda: job.events("slowdown"))[0]["cause"] == "data"
    job.wait_for(lambda: "the whole job is" in job.output())
    assert job.get("/straggler")["job"]["slowdown"] > 1.5
    assert job.events("straggler") == []


def test_health_checks_change_no_result(start):
    common = {"train.steps": 12, "parallel.pipeline": 2}
    watched = {"health.hash_check_every": 1, "monitor.log_every": 1, "monitor.trace_steps": [3]}
    unwatched = {"health.hash_check_every": 0, "health.straggler.enabled": False}
    jobs = [start(4, common | watched), start(4, common | unwatched | {"monitor.port": None})]
    one, other = ([step["loss"] for step in job.finish().events("step")] for job in jobs)
    assert one == other and len(one) == 12
    assert [job.output().count("MnRtt/Rnk") for job in jobs] == [12, 0]
    assert [(job.folder / "monitor.url").exists() for job in jobs] == [True, False]
