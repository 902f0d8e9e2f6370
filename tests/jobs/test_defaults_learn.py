"""Defaults under which every step, and every router, learns."""

import json
import shutil

import pytest
from conftest import ROOT, braid

stored = pytest.importorskip("stored")

FIXTURE = ROOT / "tests/fixtures/top1-v1"


def train(run, *settings, status=0):
    """A qwen3_moe with one expert for each token, no balance loss, and the default schedule."""
    return braid("train", FIXTURE / "config.json", f"output={run}", *settings, status=status)


def steps_of(run, field):
    records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [record[field] for record in records if record["event"] == "step"]


def normalizes(run):
    manifest = stored.folder_of(run, stored.steps_in(run)[-1]) / "manifest.json"
    return json.loads(manifest.read_text())["config"]["model"]["normalize_routing"]


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        (["train.steps=1"], [1]),
        (["train.steps=4", "optimizer.schedule=linear"], [0.75, 0.5, 0.25, 0.25]),
        (["train.steps=2", "optimizer.min_lr=0.01"], [0.6, 0.2]),
        (["train.epochs=1", "train.global_batch=9", "optimizer.warmup_steps=100"], [0.5, 1]),
    ],
)
def test_a_short_run_trains_at_every_step(tmp_path, settings, rates):
    train(tmp_path, *settings)
    assert steps_of(tmp_path, "lr") == pytest.approx([0.05 * rate for rate in rates])


def test_a_fresh_top_1_router_gets_a_gradient_and_is_exported_so(tmp_path):
    train(tmp_path / "run", "train.steps=1")
    saved = stored.read_tensors(stored.folder_of(tmp_path / "run", 1))
    assert abs(saved["first_moments/blocks.0.mlp.router.weight"]).max() > 1e-4
    braid("export", tmp_path / "run", tmp_path / "model")
    assert json.loads((tmp_path / "model/config.json").read_text())["norm_topk_prob"] is False


@pytest.mark.parametrize("setting", ["model.family=mixtral", "model.normalize_routing=true"])
def test_a_fresh_router_that_could_not_learn_is_refused(tmp_path, setting):
    assert "router would get no gradient" in train(tmp_path / "run", setting, status=2).stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("is_branch", [False, True])
def test_a_run_that_normalized_goes_on_as_the_same_model(tmp_path, is_branch):
    saved = FIXTURE / "step-00000002"
    if not is_branch:
        shutil.copytree(saved, stored.folder_of(tmp_path, 2))
    train(tmp_path, *([f"checkpoint.from={saved}"] if is_branch else []))
    expected = json.loads((FIXTURE / "later-losses.json").read_text())
    assert steps_of(tmp_path, "loss") == pytest.approx(expected, rel=1e-5)
    assert normalizes(tmp_path)


def test_pretrained_weights_keep_their_routing(tmp_path):
    braid("export", FIXTURE / "step-00000002", tmp_path / "model")
    train(tmp_path / "run", f"model.pretrained={tmp_path / 'model'}", "train.steps=1")
    assert normalizes(tmp_path / "run")
