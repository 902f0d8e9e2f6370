"""eval, sample and serve on a simulated GPU, against the same on a CPU."""

import contextlib
import os
import re

import numpy as np
import pytest
import stored
from conftest import braid
from safetensors.numpy import load_file
from served import Served
from simulated import ENVIRONMENT, SIMULATE, TINY, needs_simulator, overrides, simulate

pytestmark = needs_simulator

PROMPT = "The first"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inference") / "run"
    settings = {"output": str(folder), "train.device": "cpu", "train.steps": 30}
    braid("train", "configs/tiny.json", *overrides(TINY, settings, {"model.kv_heads": 2}))
    return folder


def test_eval_gives_the_cpus_loss(run):
    words = ["eval", run / "config.json", "train.precision=fp32"]
    outputs = [braid(*words), simulate("braid", *words, "train.device=cuda")]
    exact, ours = (float(re.search(r"loss (\S+)", done.stdout)[1]) for done in outputs)
    assert ours == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("fault", [[], ["--break", "flash-attention"]])
def test_sample_gives_the_cpus_logits(run, tmp_path, fault):
    def logits(runner, device, name):
        flags = [f"--prompt={PROMPT}", "--max-tokens=4", "--temperature=0", f"--device={device}"]
        done = runner("sample", run, *flags, f"--logits={tmp_path / name}")
        return done, load_file(tmp_path / name)["logits"]

    def on_gpu(*words):
        return simulate("--trace", tmp_path / "trace", *fault, "braid", *words)

    (_, exact), (done, ours) = logits(braid, "cpu", "cpu"), logits(on_gpu, "cuda", "gpu")
    assert "_flash_attention_forward" in (tmp_path / "trace").read_text()
    assert done.stderr.count("falling back") == len(fault) // 2
    assert np.linalg.norm(ours - exact) <= 0.01 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("gemma3_text", {"sliding_window": 4, "sliding_layers": [0]}),
        ("olmo3", {"sliding_window": 4, "sliding_layers": [0]}),
        ("deepseek_v3", {"experts": 2, "dense_layers": [0]}),
        ("qwen3_5_text", {"linear_layers": [0]}),
    ],
)
def test_sample_decodes_from_a_window_a_latent_or_a_state(tmp_path, family, keys):
    model = {"model": {"family": family, "layers": 2} | keys}
    settings = {"output": str(tmp_path / "run"), "train.device": "cpu", "train.steps": 30}
    braid("train", "configs/tiny.json", *overrides(TINY, settings, model))
    words = ["sample", tmp_path / "run", f"--prompt={PROMPT}", "--max-tokens=4", "--temperature=0"]
    braid(*words, "--device=cpu", f"--logits={tmp_path / 'cpu'}")
    done = simulate("braid", *words, "--device=cuda", f"--logits={tmp_path / 'gpu'}")
    assert "falling back" not in done.stderr
    exact, ours = (load_file(tmp_path / name)["logits"] for name in ("cpu", "gpu"))
    assert np.linalg.norm(ours - exact) <= 0.01 * np.linalg.norm(exact)


def test_serve_scores_and_explains_as_on_the_cpu(run, tmp_path, serve):
    def answers(server):
        scored = server.complete([PROMPT, "It"], max_tokens=2, temperature=0, echo=True, logprobs=1)
        scores = [p for one in scored["choices"] for p in one["logprobs"]["token_logprobs"][1:]]
        return np.array(scores), server.answer("/v1/saliency", {"prompt": PROMPT})

    exact = answers(serve(run, "--precision=fp32"))
    rounded = answers(serve(run, "--precision=bf16"))
    log = tmp_path / "log"
    environment = {**os.environ, **ENVIRONMENT}
    server = Served(run, log, "--device=cuda", environment=environment, under=[SIMULATE])
    with contextlib.closing(server):
        ours = answers(server)
        server.process.terminate()
        assert server.process.wait(timeout=60) == 0, log.read_text()
    arrays = [
        {"scores": a, "saliency": np.array(b["data"][0]["saliency"])}
        for a, b in (ours, rounded, exact)
    ]
    stored.assert_agree_when_rounded(*arrays)
