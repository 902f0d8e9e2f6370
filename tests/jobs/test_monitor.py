import contextlib
import json
import socket
import urllib.error
import urllib.request
from collections import defaultdict
from urllib.parse import urlsplit

import pytest


def test_the_routes_follow_the_job_and_the_toggle_reaches_every_rank(start):
    job = start(2, {"health.straggler.enabled": False})
    job.wait_for_steps(12)
    assert job.get("/straggler")["ranks"][1]["compute_ms"] is None

    assert urllib.request.urlopen(job.url).read().decode().split()[3] == "ON"
    job.wait_for(lambda: job.get("/straggler")["step"] > 0)
    report = job.get("/straggler")
    assert report["enabled"] and not report["pending"]
    for number, rank in enumerate(report["ranks"]):
        assert (rank["rank"], rank["local_rank"], rank["gpu_uuid"]) == (number, number, None)
        assert rank["compute_ms"] > 0 and rank["slowdown"] > 0
        assert "temperature_c" not in rank

    assert job.ask("/straggler/disable", "POST").split()[3] == "OFF"
    job.wait_for(lambda: len(job.events("detector")) == 2)
    assert [event["enabled"] for event in job.get("/events") if "enabled" in event] == [True, False]

    status = job.get("/status")
    recorded = job.events("step")[status["step"] - 1]
    assert all(status[key] == recorded[key] for key in ("loss", "grad_norm", "tokens_seen"))
    assert status["state"] == "training" and status["left_s"] > 0
    unused = dict.fromkeys(("tensor", "pipeline", "islands", "context", "expert"), 1)
    assert status["layout"] == {"world": 2, "data": 2, **unused}
    history = job.get("/history/latest")
    assert history["loss"]["mean"][history["step"].index(status["step"])] == recorded["loss"]
    assert history["lr"]["mean"][history["step"].index(status["step"])] == recorded["lr"]


def test_a_resumed_job_counts_its_unsaved_steps_and_charts_the_earlier_rates(start):
    first = start(1, {"train.steps": 3}, "run").finish()
    job = start(1, name="run").wait_for_training()
    status = job.get("/status")
    assert status["unsaved_steps"] == status["step"] - 3
    assert job.get("/history")["lr"]["min"][0] == first.events("step")[0]["lr"]

    job.ask("/checkpoint", "POST")
    job.wait_for(lambda: job.get("/status")["checkpoint_step"] > 3)
    lines = [line.split() for line in job.ask("/metrics").splitlines()]
    samples = {line[0]: float(line[-1]) for line in lines if line[0] != "#"}
    saved = job.events("checkpoint")[-1]["step"]
    assert samples["braid_unsaved_steps"] == samples["braid_step"] - saved


def test_bad_clients_and_a_taken_port_leave_training_unharmed(start):
    with socket.create_server(("127.0.0.1", 0)) as taken, contextlib.ExitStack() as clients:
        job = start(1, {"monitor.port": taken.getsockname()[1]})
        address = ("127.0.0.1", urlsplit(job.url).port)
        assert address != taken.getsockname()
        for _ in range(100):
            clients.enter_context(socket.create_connection(address))
        for head in (
            b"GET /",
            b"GET / HTTP/1.1\r\nCookie: ",
            b"POST /straggler/disable HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n",
        ):
            with socket.create_connection(address) as client:
                client.sendall(head + b"a" * (64 << 20))
                assert client.recv(10) == b"HTTP/1.1 4"
        job.wait_for_steps(30)
        assert job.get("/straggler")["enabled"]
    job.wait_for(lambda: "was not free" in job.output())

    undisturbed = start(1, {"train.steps": 20, "monitor.port": None}).finish()
    expected = [step["loss"] for step in undisturbed.events("step")]
    assert [step["loss"] for step in job.events("step")[:20]] == expected


def test_off_loopback_it_wants_a_token(start):
    settings = {"monitor.host": "0.0.0.0"}
    for token, words in (("", "Set BRAID_TOKEN"), ("pasted\r", "a line end")):
        environment = {"BRAID_TOKEN": token, "BRAID_READ_TOKEN": ""}
        refused = start(1, settings, environment=environment).finish(2)
        assert words in refused.output() and not refused.folder.exists()

    job = start(1, settings, environment={"BRAID_TOKEN": "sesame"})
    assert urlsplit(job.url).hostname == socket.gethostname().lower()
    local = f"http://127.0.0.1:{urlsplit(job.url).port}/status"
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(local)
    request = urllib.request.Request(local, headers={"Authorization": "Bearer sesame"})
    assert json.load(urllib.request.urlopen(request))["name"] == str(job.folder)
    job.wait_for(lambda: job.events("step"))
    assert "sesame" not in job.output() + (job.folder / "config.json").read_text()


def test_the_trace_has_all_ranks_on_one_time_line_with_their_bubbles(start):
    delay = {"fault": "slow", "rank": 0, "step": 3, "until": 3, "ms": 200}
    settings = {"parallel.pipeline": 2, "train.steps": 6, "monitor.trace_steps": [6, 2, 3]}
    job = start(4, settings | {"health.drill": [delay]}).finish()
    events = json.loads((job.folder / "trace.json").read_text())["traceEvents"]
    assert sorted(event["pid"] for event in events if event["name"] == "process_name") == [
        0,
        1,
        2,
        3,
    ]
    slices = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            slices[event["args"]["step"], event["pid"], event["name"]].append(event)
    assert {step for step, _, _ in slices} == {2, 3, 6}

    def in_order(earlier, later):
        pairs = zip(slices[earlier], slices[later], strict=True)
        ends_and_starts = [(one["ts"] + one["dur"], other["ts"]) for one, other in pairs]
        return len(ends_and_starts) == 2 and all(end < start for end, start in ends_and_starts)

    for step in (2, 3, 6):
        for first, last in ((0, 2), (1, 3)):
            assert in_order((step, first, "forward"), (step, last, "forward"))
            assert in_order((step, last, "backward"), (step, first, "backward"))
            assert len(slices[step, first, "load"]) == len(slices[step, last, "update"]) == 1
    delayed, bubble = slices[3, 0, "forward"][0], slices[3, 2, "bubble"][0]
    assert delayed["dur"] >= 200_000
    assert bubble["ts"] < delayed["ts"] + delayed["dur"] < bubble["ts"] + bubble["dur"]
