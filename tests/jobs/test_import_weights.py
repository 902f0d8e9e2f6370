"""Hugging Face folders that are written directly: every value counts, however many tensors."""

import json

import pytest
from conftest import braid

np = pytest.importorskip("numpy")
safetensors = pytest.importorskip("safetensors.numpy")

WIDTH = 4
TABLE, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def mixtral_weights(experts, vocab):
    block = "model.layers.0."
    square = [f"self_attn.{name}_proj" for name in "qkvo"]
    square += [f"block_sparse_moe.experts.{i}.w{j}" for i in range(experts) for j in (1, 2, 3)]
    shapes = {f"{block}{name}.weight": (WIDTH, WIDTH) for name in square}
    shapes |= {f"{block}{name}_layernorm.weight": WIDTH for name in ("input", "post_attention")}
    shapes |= {f"{block}block_sparse_moe.gate.weight": (experts, WIDTH), "model.norm.weight": WIDTH}
    random = np.random.default_rng(0)
    return {
        name: random.standard_normal(shape, np.float32)
        for name, shape in (shapes | {TABLE: (vocab, WIDTH)}).items()
    }


def write_model(folder, weights):
    config = {"model_type": "mixtral", "tie_word_embeddings": True, "num_hidden_layers": 1}
    config |= {"hidden_size": WIDTH, "intermediate_size": WIDTH, "vocab_size": len(weights[TABLE])}
    config |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    config["num_local_experts"] = len(weights["model.layers.0.block_sparse_moe.gate.weight"])
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.save_file(weights, folder / "model.safetensors")
    return folder


def assert_holds(folder, weights):
    exported = safetensors.load_file(folder / "model.safetensors")
    assert exported.keys() == weights.keys()
    assert all((exported[name] == values).all() for name, values in weights.items())


def test_a_tied_head_must_be_the_embedding_to_its_last_value(tmp_path):
    weights = mixtral_weights(experts=2, vocab=150_000)
    head = weights[TABLE].copy()
    braid("export", write_model(tmp_path / "same", weights | {HEAD: head}), tmp_path / "out")
    assert_holds(tmp_path / "out", weights)
    longer = np.concatenate([head, head])
    head[-1, -1] += 1
    for name, other in {"changed": head, "longer": longer}.items():
        folder = write_model(tmp_path / name, weights | {HEAD: other})
        assert "tie_word_embeddings" in braid("export", folder, tmp_path / "no", status=2).stderr


def test_an_embedding_in_half_precision_does_not_get_the_other_tensors_rounded(tmp_path):
    weights = mixtral_weights(experts=2, vocab=8)
    weights[TABLE] = weights[TABLE].astype(np.float16)
    braid("export", write_model(tmp_path / "in", weights), tmp_path / "out")
    assert_holds(tmp_path / "out", weights)


def test_thousands_of_experts_go_in_and_out_in_linear_time(tmp_path):
    """The limit on CPU time is far above what that takes, and far below a pass over all pairs."""
    weights = mixtral_weights(experts=12_000, vocab=8)
    folder = write_model(tmp_path / "in", weights)
    braid("export", folder, tmp_path / "out", under=["prlimit", "--cpu=30"])
    assert_holds(tmp_path / "out", weights)
