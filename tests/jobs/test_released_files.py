"""tests/fixtures/run-v1 is a run on two ranks and its prepared data, as commit 002ce8e wrote them.

Its later-losses.json has what that commit gave on going on to step 8.
"""

import json
import shutil

import pytest
from conftest import ROOT, braid


def test_a_released_run_and_its_prepared_data_go_on_as_they_did(tmp_path):
    copy = shutil.copytree(ROOT / "tests/fixtures/run-v1", tmp_path / "copy")
    there = ["env", "--chdir", copy]
    assert "finished" in braid("status", "run", under=there).stdout
    more = ["train.steps=8", "checkpoint.every=1", "checkpoint.keep=1"]
    braid("train", "run/config.json", *more, under=there)

    records = list(map(json.loads, (copy / "run/metrics.jsonl").read_text().splitlines()))
    losses = {kind: [r["loss"] for r in records if r["event"] == kind] for kind in ("step", "eval")}
    expected = json.loads((copy / "later-losses.json").read_text())
    assert losses["step"][3:] == pytest.approx(expected["steps"], rel=1e-5)
    assert losses["eval"][-1] == pytest.approx(expected["eval"], rel=1e-5)
    kept = sorted(path.name for path in (copy / "run/checkpoints").iterdir())
    assert kept == ["step-00000003", "step-00000008"]  # the first was saved under keep=0

    braid("export", "run/checkpoints/step-00000003", "model", under=there)
    for name in ("tokenizer.json", "chat_template.jinja"):
        assert (copy / "model" / name).read_bytes() == (
            copy / "chats.tokenizer" / name
        ).read_bytes()
