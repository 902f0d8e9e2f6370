import pytest

TIED = {"parallel.pipeline": 2, "model.tie_embeddings": True}


@pytest.mark.parametrize(
    ("ranks", "layout", "drill", "blamed"),
    [
        (4, {}, {"rank": 0}, [0]),
        (2, {"train.precision": "bf16"}, {"rank": 1}, [0, 1]),
        (4, {"parallel.tensor": 2}, {"rank": 3}, [3]),
        (4, TIED, {"rank": 2, "tensor": "embedding.tokens"}, [2]),
    ],
)
def test_a_flipped_bit_stops_the_job_and_is_recorded_once(start, ranks, layout, drill, blamed):
    drills = [{"fault": "flip", "step": 5} | drill]
    job = start(ranks, layout | {"health.hash_check_every": 4, "health.drill": drills}).finish(1)
    (found,) = job.events("hash_mismatch")
    assert (found["step"], found["ranks"]) == (8, blamed)
    assert found["tensor"] == drill.get("tensor", found["tensor"])
    assert job.events("step")[-1]["step"] == 8
    assert [end["reason"] for end in job.events("end")] == ["hash_mismatch"]
    last_line = job.output().splitlines()[-1]
    assert last_line.startswith(f"braidrun: rank {blamed[0]} ")
    assert found["tensor"] in last_line and job.output().count("hash check") == 1


def test_the_last_step_is_always_checked(start):
    job = start(2, {"train.steps": 7, "health.drill": [{"fault": "flip", "rank": 1}]}).finish(1)
    assert job.events("hash_mismatch")[0]["step"] == 7


@pytest.mark.parametrize(
    ("ranks", "settings", "drill", "words"),
    [
        (2, {}, {"fault": "slow", "rank": 2}, "no rank 2 among 2 ranks"),
        (2, {"parallel.pipeline": 2}, {}, "no other rank has a copy"),
        (2, {"health.hash_check_every": 0}, {}, "health.hash_check_every is 0"),
        (2, {}, {"tensor": "embedding.token"}, "the nearest is embedding.tokens"),
    ],
)
def test_a_drill_that_could_show_nothing_is_refused(start, ranks, settings, drill, words):
    drills = [{"fault": "flip", "rank": 1} | drill]
    job = start(ranks, settings | {"health.drill": drills}).finish(2)
    assert job.output().count(words) == 1
    assert not job.folder.exists()
