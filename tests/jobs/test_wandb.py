import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

protocol = pytest.importorskip("wandb.proto.wandb_internal_pb2")

SCRIPT = Path(__file__).parents[2] / "scripts/follow_wandb.py"
BLOCK = 1 << 15
HEADER = 7


def records_in(path):
    """A .wandb file is a LevelDB log of protobuf records, after a header of its own."""
    data, at, record = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        record += data[at + HEADER : at + HEADER + length]
        if kind in (1, 4):  # whole, or the last part
            yield protocol.Record.FromString(record)
            record = b""
        at += HEADER + length
        if -at % BLOCK < HEADER:
            at += -at % BLOCK


def logged_in(folder):
    """The rows of each run, by its id."""
    runs = {}
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        for record in records_in(path):
            if record.HasField("run"):
                rows = runs.setdefault(record.run.run_id, [])
            if record.HasField("history"):
                items = record.history.item
                rows.append({i.key or i.nested_key[0]: json.loads(i.value_json) for i in items})
    return runs


def follow(folder, *flags):
    home = {f"WANDB_{kind}_DIR": str(folder.parent) for kind in ("CACHE", "CONFIG", "DATA")}
    quiet = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    command = [sys.executable, SCRIPT, folder, *flags]
    return subprocess.Popen(command, env=os.environ | home | quiet, stdout=subprocess.PIPE)


def test_one_run_across_restarts_of_the_job_and_of_the_script(start):
    settings = {"train.steps": 40, "health.drill": [{"fault": "slow", "rank": 0, "ms": 20}]}
    killed = start(1, settings, name="run")
    killed.wait_for(lambda: len(killed.events("step")) >= 5)
    killed.stop()
    with (killed.folder / "metrics.jsonl").open("a") as metrics:
        metrics.write('\n{"event":"end","step":5,"reason":"crash"}\n{"event":"step","st')

    first = follow(killed.folder)
    assert b"following" in first.stdout.readline()
    first.send_signal(signal.SIGTERM)
    assert first.wait(timeout=60) == 0
    second = follow(killed.folder)
    assert b"following" in second.stdout.readline()
    restarted = start(1, settings, name="run").finish()
    assert second.wait(timeout=60) == 0

    lines = (restarted.folder / "metrics.jsonl").read_text().splitlines()
    records = [json.loads(line) for line in lines if line.endswith("}")]
    (rows,) = logged_in(restarted.folder).values()
    steps = [(one["step"], one["loss"]) for one in records if one["event"] == "step"]
    assert [(row["step"], row["loss"]) for row in rows if "loss" in row] == steps
    assert len(steps) >= 45
    assert [row["step"] for row in rows if "eval/loss" in row] == [40]

    shutil.rmtree(killed.folder / "checkpoints")
    other = start(1, {"train.steps": 2}, name="run").finish()
    assert follow(other.folder, "--once").wait(timeout=60) == 0
    assert len(logged_in(other.folder)) == 2, "another config is another run"
