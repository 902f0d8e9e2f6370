"""On simulated GPUs, with default settings, each kind of job trains as it does on a CPU."""

import json
import re

import numpy as np
import pytest
import stored
from conftest import braid
from launched_job import read_events
from safetensors.numpy import load_file
from simulated import TINY, GpuRun, needs_simulator, overrides, simulate

pytestmark = needs_simulator

DEFAULT_PATH = ["cuBLASLt algorithm", "a cuDNN fusion", "cudnn_attention_backward", "replay"]
ISLANDS = {"islands": {"count": 2, "start_step": 0, "sync_every": 5}}
MIXTURE = {"model.family": "mixtral", "model.experts": 4, "model.experts_per_token": 4}
WINDOW = {"model.sliding_window": 20, "model.sliding_layers": [0], "model.layers": 2}
HYBRID = {"model.linear_layers": [0], "model.linear_key_heads": 2}
WINDOWS = ["aten::_flash_attention_backward", "replay"]

# The ranks; what is trained; how it is laid out; and what must be seen to run.
CASES = {
    "llama": (1, {"model.kv_heads": 2}, {}, DEFAULT_PATH),
    "2x2x2": (8, {}, {"parallel": {"tensor": 2, "pipeline": 2}}, DEFAULT_PATH),
    "fp8": (2, {"train.precision": "fp8"}, {}, ["in FP8", "replay"]),
    "gpt2": (
        2,
        {"model.family": "gpt2", "model.dropout": 0.1},
        {"parallel": {"tensor": 2, "sequence": True}},
        [*DEFAULT_PATH, "AddDropout"],
    ),
    "chats": (2, {}, {"parallel.context": 2}, ["aten::_flash_attention_backward"]),
    "dpo": (
        4,
        {"model.layers": 1, "train.loss": "dpo", "train.dpo_sft_weight": 0.1, "train.z_loss": 1e-3},
        {"parallel": {"context": 2, "pipeline": 2}},
        ["aten::_flash_attention_backward", "LossGradient"],
    ),
    # Rank 0's off-diagonal block has 128 keys, and rank 1's the 64 for which cuDNN may give NaN.
    "context": (
        2,
        {"data.sequence_length": 256, "train.global_batch": 1, "train.micro_batch": 1},
        {"parallel.context": 2},
        ["cudnn_attention_backward", "dot_product_flash_attention_backward", "replay"],
    ),
    "experts": (2, MIXTURE, {"parallel.expert": 2}, ["_grouped_mm", "grouped_wgrad", "ncclSend"]),
    "mistral": (1, {**WINDOW, "model.family": "mistral"}, {}, WINDOWS),
    "gemma3_text": (
        2,
        {**WINDOW, "model.family": "gemma3_text", "model.head_dim": 256, "model.logit_soft_cap": 5},
        {"parallel.context": 2},
        WINDOWS,
    ),
    "olmo3": (
        2,
        {**WINDOW, "model.family": "olmo3"},
        {"parallel.tensor": 2},
        [*WINDOWS, "FullQkNorm"],
    ),
    "olmo2": (1, {"model.family": "olmo2", "model.layers": 1}, {}, ["FullQkNorm", "replay"]),
    "phi3": (1, {"model.family": "phi3", "model.partial_rotary_factor": 0.5}, {}, DEFAULT_PATH),
    "smollm3": (1, {"model.family": "smollm3", "model.nope_layers": [0]}, {}, DEFAULT_PATH),
    "gpt_oss": (
        2,
        {**MIXTURE, **WINDOW, "model.family": "gpt_oss"},
        {"parallel.expert": 2},
        ["AddSinks", "_grouped_mm", "aten::_flash_attention_backward"],
    ),
    "deepseek_v3": (
        2,
        {**MIXTURE, "model.family": "deepseek_v3", "model.layers": 1, "model.q_lora_rank": 32},
        {"parallel": {"context": 2, "expert": 2}},
        ["RotateTails", "_grouped_mm", "dot_product_flash_attention_backward"],
    ),
    "glm4_moe": (
        1,
        {**MIXTURE, "model.family": "glm4_moe", "model.layers": 1, "model.qk_norm": True},
        {},
        ["QkNormRope", "_grouped_mm"],
    ),
    "qwen3_5_text": (
        2,
        {**HYBRID, "model.family": "qwen3_5_text"},
        {"parallel.context": 2},
        ["DeltaScan", "CausalConvWgrad", "GatedNormBackward", "replay"],
    ),
    "qwen3_5_moe_text": (
        2,
        {**MIXTURE, **HYBRID, "model.family": "qwen3_5_moe_text", "model.layers": 1},
        {"parallel": {"tensor": 2, "sequence": True}},
        ["DeltaGradients", "_grouped_mm"],
    ),
    "sharded": (2, {}, {"optimizer.shard_weights": True}, DEFAULT_PATH),
    "hybrid": (
        8,
        {"model.layers": 1},
        {
            "optimizer": {"shard_weights": True, "shard_group": 2},
            "parallel": {"pipeline": 2, "schedule": "zero-bubble"},
            "train.micro_batch": 1,
        },
        DEFAULT_PATH,
    ),
    "islands": (2, ISLANDS, {}, DEFAULT_PATH),
    "muon": (
        4,
        {
            "model.layers": 1,
            "train.z_loss": 1e-3,
            "optimizer.name": "muon",
            "optimizer.groups": [{"params": "norm", "lr_factor": 2}],
        },
        {"parallel.tensor": 2},
        ["MuonMomentum", "MuonDescent", "replay"],
    ),
    "frozen": (2, {"model.freeze": "embedding,blocks.0"}, {"parallel.pipeline": 2}, DEFAULT_PATH),
    "qlora": (
        4,
        {
            "model.layers": 1,
            "model.trainable_tokens": [32, 101],
            "lora": {"rank": 8, "dropout": 0.1, "base": "nf4"},
        },
        {"parallel": {"tensor": 2, "sequence": True}, "optimizer.shard_weights": True},
        ["DequantizeNf4", "cudnn_attention_backward", "replay"],
    ),
    # A rank that is no multiple of what the tensor cores take.
    "qlora on experts": (
        2,
        {**MIXTURE, "model.layers": 1, "lora": {"rank": 3, "base": "nf4"}},
        {"parallel.expert": 2},
        ["_grouped_mm", "DequantizeTransposedNf4"],
    ),
}


def chats(folder, as_pairs=False):
    prepared = pytest.importorskip("prepared")
    prepared.save_tokenizer(folder / "tokenizer")
    lines = [line for line in prepared.TEXT.splitlines() if len(line) > 40]
    records = [prepared.chat(line[:9], line[9 : 10 + i % 30]) for i, line in enumerate(lines)]
    if as_pairs:
        records = pytest.importorskip("preferences").chat_pairs(48)
    given = [prepared.write_records(folder / "chats.jsonl", records), *["--pairs"] * as_pairs]
    prepared.prepare(*given, "--tokenizer", folder / "tokenizer", "--output", folder / "chats")
    return {"data.train": str(folder / "chats"), "data.sequence_length": 96, "model.vocab": 400}


def results_of(run):
    """The weights and the moments after step 10, and all the losses."""
    tensors = stored.read_tensors(stored.folder_of(run, 10))
    state = {name: values for name, values in tensors.items() if values.dtype == np.float32}
    state.pop("fp8/peaks", None)
    records = [*read_events(run, "step"), read_events(run, "eval")[-1]]
    return state, {"losses": np.array([record["loss"] for record in records])}


def on_cpu(run, trained, **train):
    settings = {"output": str(run), "train": {"steps": 10, "device": "cpu", **train}}
    ranks = 2 if "islands" in trained else 1
    braid("train", "configs/tiny.json", *overrides(TINY, trained, settings), ranks=ranks)
    return results_of(run)


@pytest.mark.parametrize("case", CASES)
def test_a_job_trains_resumes_exports_and_agrees_with_the_cpu(tmp_path, case):
    ranks, trained, layout, expected = CASES[case]
    if case in ("chats", "dpo"):
        trained = trained | chats(tmp_path, as_pairs=case == "dpo")
    for steps in (5, 10):
        run = GpuRun(tmp_path / "gpu", {**trained, **layout, "train.steps": steps}, ranks=ranks)
        assert not run.notices
    assert len(read_events(run.folder, "resume")) == 1
    assert all(run.did(*expected)), run.trace
    assert "refuses" not in run.trace and "the host waits in" not in run.trace
    for rank in range(ranks):
        own = "\n".join(re.findall(rf"^rank {rank}: (.*)", run.trace, re.MULTILINE))
        assert set(re.findall(r"a context on GPU (\d)", own)) == {str(rank)}
        steps = own.split("a context on")[-1].split("braid::fused::", 1)[1]
        assert "NCCL allocates" not in steps, "the card may be full by then"

    rounding = {"precision": "fp8" if case == "fp8" else "bf16", "kernels": "reference"}
    exact = on_cpu(tmp_path / "exact", trained, precision="fp32")
    rounded = on_cpu(tmp_path / "rounded", trained, **rounding)
    for ours, theirs, truth in zip(results_of(run.folder), rounded, exact, strict=True):
        stored.assert_agree_when_rounded(ours, theirs, truth)
    if case != "fp8":
        in_fp32 = {**trained, **layout, "train.steps": 10, "train.precision": "fp32"}
        ours = results_of(GpuRun(tmp_path / "fp32", in_fp32, ranks=ranks).folder)
        for mine, truth in zip(ours, exact, strict=True):
            stored.assert_agree(mine, truth)

    simulate("braid", "export", run.folder, tmp_path / "model", "--dtype=fp32")
    exported = load_file(tmp_path / "model/model.safetensors")
    (embedding,) = (v for name, v in exported.items() if re.search("embed_tokens|wte", name))
    state, _ = results_of(run.folder)
    table = state.get("outer/weights/embedding.tokens", state["weights/embedding.tokens"])
    if "model.trainable_tokens" in trained:
        table[trained["model.trainable_tokens"]] = state["weights/embedding.tokens.rows"]
    assert np.array_equal(embedding, table)


@pytest.mark.parametrize(
    ("card", "settings", "runs", "never"),
    [
        ("a100", MIXTURE, ["flash_attention_backward"], ["cudnn_attention", "_grouped_mm"]),
        ("l40s", {"train.precision": "fp8", "model.head_dim": 208}, ["in FP8"], ["_attention"]),
        (
            "b200",
            {**MIXTURE, "train.precision": "fp8"},
            ["cudnn_attention", "_grouped_mm", "in FP8"],
            ["TransposeBytes"],
        ),
        ("a100", {"train.attention": "cudnn"}, ["cudnn_attention_backward"], ["flash"]),
        ("h100", {"train.attention": "flash"}, ["flash_attention_backward"], ["cudnn_attention"]),
        ("h100", {"train.attention": "reference"}, ["a cuDNN fusion"], ["_attention"]),
        ("h100", {"model.head_dim": 256}, ["flash_attention_backward"], ["cudnn_attention"]),
    ],
)
def test_each_card_and_key_takes_its_own_kernels(tmp_path, card, settings, runs, never):
    run = GpuRun(tmp_path / "run", {"model.layers": 1, **settings}, "--card", card)
    assert all(run.did(*runs)) and not any(run.did(*never, "the host waits in")), run.trace
    assert not run.notices
    assert run.losses()[-1] < run.losses()[0]


def test_packed_documents_replay_to_the_same_bits(tmp_path):
    packed = {**chats(tmp_path), "model.layers": 1, "train.steps": 12, "train.global_batch": 2}
    packed |= {"data.sequence_length": 160, "train.micro_batch": 1}
    cache = ["env", f"XDG_CACHE_HOME={tmp_path}"]
    replayed = GpuRun(tmp_path / "replayed", packed, *cache)
    eager = GpuRun(tmp_path / "eager", {**packed, "train.cuda_graphs": False}, *cache)
    assert replayed.did("replay") == [True] and eager.did("replay") == [False]
    assert replayed.losses() == eager.losses() and not replayed.notices


@pytest.mark.parametrize(
    "sharding",
    [
        {"parallel.sequence": True, "parallel.bucket_mib": 0},
        {"parallel.sequence": True, "optimizer.shard_weights": True},
        {"optimizer.distributed": False},
        {"parallel.tensor": 1, "optimizer.shard_group": 2, "train.micro_batch": 1},
    ],
    ids=["zero1", "fsdp", "ddp", "hsdp"],
)
def test_the_options_that_trade_rounding_for_speed_agree_with_the_cpu(tmp_path, sharding):
    trained = {**MIXTURE, "model.family": "qwen3_moe", "model.layers": 1, "train.fp8_experts": True}
    layout = {"tensor": 2, "tensor_overlap": True, "reduce_dtype": "bf16"}
    settings = {**trained, "parallel": layout, "train": {"steps": 10, "precision": "fp8"}}
    run = GpuRun(tmp_path / "gpu", settings | sharding, ranks=4)
    assert all(run.did("_scaled_grouped_mm", "QkNormRopeBackward")), run.trace
    assert not run.notices
    exact = on_cpu(tmp_path / "exact", trained, precision="fp32")
    rounded = on_cpu(tmp_path / "rounded", trained, precision="fp8", kernels="reference")
    for ours, theirs, truth in zip(results_of(run.folder), rounded, exact, strict=True):
        stored.assert_agree_when_rounded(ours, theirs, truth)


def test_fp8_experts_need_hopper():
    words = overrides(TINY, MIXTURE, {"train.precision": "fp8", "train.fp8_experts": True})
    done = simulate("--card", "b200", "braid", "train", "configs/tiny.json", *words, status=2)
    assert "train.fp8_experts=false" in done.stderr


def test_an_a100_refuses_fp8():
    words = overrides(TINY, {"train.precision": "fp8"})
    done = simulate("--card", "a100", "braid", "train", "configs/tiny.json", *words, status=2)
    assert "A100" in done.stderr


def test_ranks_may_share_a_gpu_and_verify_passes():
    words = overrides(TINY, {"parallel.tensor": 2, "model.kv_heads": 1})
    launcher = ["--gpus", "1", "braidrun", "--nproc-per-node=2"]
    assert "agree" in simulate(*launcher, "braid", "verify", "configs/tiny.json", *words).stdout


def test_bench_profiles_a_replayed_step():
    words = [*overrides(TINY), "--seconds=0.1", "--json"]
    launcher = ["--no-values", "braidrun", "--nproc-per-node=2"]
    report = json.loads(simulate(*launcher, "braid", "bench", "configs/tiny.json", *words).stdout)
    assert report["step"]["cuda_graphs"] and report["kernels"] and report["collectives"]
