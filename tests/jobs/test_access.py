"""Who may ask the monitor and `braid serve` what, on loopback; and that Braid's own clients may."""

import json
import re
import subprocess
import urllib.error
import urllib.request

import pytest
from conftest import ROOT, braid
from launched_job import ask_monitor

QUERIES = ["/status", "/straggler", "/metrics", "/events", "/history", "/history/latest", "/ui"]
COMMANDS = ["/straggler/enable", "/straggler/disable", "/checkpoint", "/stop"]


def status_of(url, method="GET", token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with urllib.request.urlopen(urllib.request.Request(url, None, headers, method=method)):
            return 200
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def statuses_of_changes(job, token):
    posts = {status_of(job.url + route, "POST", token) for route in COMMANDS}
    return posts | {status_of(job.url, "GET", token)}


def run_first_example(page, replacements):
    """The output of the page's first shell commands."""
    script = re.search(r"(?s)```sh\n(.*?)```", (ROOT / "docs" / page).read_text())[1]
    for old, new in replacements.items():
        assert old in script
        script = script.replace(old, new)
    return subprocess.check_output(["bash", "-ec", script], text=True, timeout=60)


def test_a_token_guards_every_route_of_the_monitor(start):
    job = start(1, environment={"BRAID_TOKEN": "full", "BRAID_READ_TOKEN": "read"})
    for token in (None, "wrong"):
        assert statuses_of_changes(job, token) == {401}
        assert {status_of(job.url + path, "GET", token) for path in [*QUERIES, "/none"]} == {401}
    assert statuses_of_changes(job, "read") == {403}
    for token in ("read", "full"):
        assert {status_of(job.url + route, "GET", token) for route in QUERIES} == {200}
    job.wait_for_training()
    assert job.events("checkpoint") == []
    assert f"{job.url}/ui" in braid("status", job.folder).stdout
    assert status_of(job.url + "/stop", "POST", "full") == 200
    assert job.finish().events("end")[0]["reason"] == "stopped"


def test_a_read_token_alone_lets_nobody_change_anything(start):
    job = start(1, environment={"BRAID_READ_TOKEN": "read"})
    assert [status_of(job.url + "/status", "GET", token) for token in (None, "read")] == [401, 200]
    assert [statuses_of_changes(job, token) for token in (None, "read")] == [{401}, {403}]


@pytest.mark.parametrize("token", ["", "full"])
def test_the_manuals_commands_and_the_scripts_reach_the_monitor(start, monkeypatch, token):
    monkeypatch.setenv("BRAID_TOKEN", token)
    job = start(1).wait_for_training()
    output = run_first_example("monitoring.md", {"runs/tiny": str(job.folder)})
    assert '"state":"training"' in output and "Will turn StragglerDetector OFF" in output
    ask_monitor(job.folder, "/stop", "POST")
    job.finish()


def test_a_token_guards_every_route_of_a_served_model(start, serve, monkeypatch):
    run = start(1, {"train.steps": 1, "model.positions": 64}).finish().folder
    monkeypatch.setenv("BRAID_READ_TOKEN", "read")
    assert "without BRAID_TOKEN" in braid("serve", run, "--port=0", status=2).stderr

    monkeypatch.setenv("BRAID_TOKEN", "full")
    server = serve(run)
    queries, work = ["/health", "/v1/models"], ["/v1/completions", "/v1/saliency"]
    for token, reading, working in [("", 401, 401), ("read", 200, 403), ("full", 200, 200)]:
        header = {"Authorization": f"Bearer {token}"}
        assert {server.ask(route, **header)[0] for route in queries} == {reading}
        assert {server.ask(route, {"prompt": "The"}, **header)[0] for route in work} == {working}
    assert server.complete("The")["step"] == 1
    changes = {"braid serve runs/tiny --follow": "", "localhost:8000": server.url}
    assert json.loads(run_first_example("serving.md", changes))["usage"]["completion_tokens"] == 40
