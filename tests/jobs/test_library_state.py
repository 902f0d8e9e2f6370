"""Buffers, frozen parameters and random draws of the library's modules, by a program of one's own."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from conftest import BIN, ROOT, braidrun

stored = pytest.importorskip("stored")
torch = pytest.importorskip("torch")

STEPS = 6
NON_FINITE_STEP = 3
MICRO_BATCHES = 4


@dataclass
class Run:
    folder: Path
    output: str

    def said(self, what):
        return [float(value) for value in re.findall(rf"{what} (\S+)$", self.output, re.MULTILINE)]

    @property
    def last(self):
        return stored.folder_of(self.folder, STEPS)


def train(folder, steps, replicas=1, stages=1, tensor=1):
    arguments = map(str, (folder, steps, stages, tensor))
    done = subprocess.run(
        [*braidrun(replicas * stages * tensor), BIN / "stateful_library_user", *arguments],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return Run(folder, done.stdout + done.stderr)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("library") / "run", STEPS, replicas=2)


def test_a_resumed_run_is_the_unbroken_one(unbroken, tmp_path):
    first, second = (train(tmp_path / "run", steps, replicas=2) for steps in (2, STEPS))
    assert first.said("loss") + second.said("loss") == unbroken.said("loss")
    assert second.said("evaluation") == unbroken.said("evaluation")
    stored.assert_identical(second.last, unbroken.last)


def test_all_replicas_have_the_first_ones_statistics_of_the_finite_steps(unbroken, tmp_path):
    norm = torch.nn.BatchNorm1d(4)
    for step in sorted(set(range(1, STEPS + 1)) - {NON_FINITE_STEP}):
        inputs = torch.arange(64).add(step).square().sin().view(16, 4) * 3 + 10
        for micro_batch in inputs[:8].split(4):
            norm(micro_batch)
    saved = stored.read_tensors(unbroken.last)
    for name, values in norm.named_buffers():
        assert saved[f"buffers/normalize.norm.{name}"] == pytest.approx(values.numpy(), rel=1e-5)
    assert saved["weights/normalize.scale"].tolist() == [2] * 4

    alone = train(shutil.copytree(unbroken.folder, tmp_path / "run"), STEPS)
    assert alone.said("evaluation") == pytest.approx(unbroken.said("evaluation"), rel=1e-6)


def test_each_pass_draws_anew_and_alike_in_every_layout(unbroken, tmp_path):
    draws = set(unbroken.said("draw"))
    assert len(draws) == STEPS * MICRO_BATCHES * 2
    split = train(tmp_path / "run", STEPS, stages=2, tensor=2)
    assert set(split.said("draw")) == draws
    assert split.said("loss") == pytest.approx(unbroken.said("loss"), rel=1e-5)


def test_a_checkpoint_without_them_opens_and_takes_none_from_a_damaged_one(unbroken, tmp_path):
    for name in ("plain", "damaged"):
        shutil.copytree(ROOT / "tests/fixtures/library-v1", tmp_path / name / "checkpoints")
    plain = train(tmp_path / "plain", STEPS, replicas=2)
    assert plain.output.count("lacks 6 of the buffers and frozen parameters") == 1
    assert len(plain.said("loss")) == 3
    assert len(set(plain.said("draw"))) == 4 * MICRO_BATCHES * 2
    assert set(plain.said("draw")) < set(unbroken.said("draw"))

    newer = shutil.copytree(unbroken.last, stored.folder_of(tmp_path / "damaged", STEPS))
    (newer / "shard-00001.safetensors").write_bytes(b"")
    damaged = train(tmp_path / "damaged", STEPS, replicas=2)
    assert damaged.said("evaluation") == plain.said("evaluation")
