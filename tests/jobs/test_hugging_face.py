"""Small random models in and out, with transformers as the oracle."""

import json
import shutil
import unicodedata

import pytest
from conftest import as_bytes, braid

random_models = pytest.importorskip("random_models")
oracle = pytest.importorskip("oracle")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

LAYOUTS = {
    "mixtral": {"tensor": 2, "pipeline": 2, "expert": 2},
    "qwen3_moe": {"tensor": 2, "context": 2, "expert": 2},
    "gpt_oss": {"tensor": 2, "context": 2, "expert": 2, "sequence": True},
    "deepseek_v3": {"tensor": 2, "context": 2, "expert": 4, "sequence": True},
    "glm4_moe": {"tensor": 4, "pipeline": 2},
    "qwen3_5_text": {"tensor": 2, "context": 4},
    "qwen3_5_moe_text": {"tensor": 2, "context": 2, "pipeline": 2, "expert": 2, "sequence": True},
    "olmo2": {"tensor": 4, "pipeline": 2, "sequence": True},  # ranks share a KV head
}


def layout_for(family):
    context = 2 if family in random_models.WINDOWED else 1
    return LAYOUTS.get(family, {"tensor": 2, "pipeline": 2, "context": context})


@pytest.mark.parametrize("family", random_models.FAMILIES)
def test_import_ten_steps_on_eight_ranks_and_export(start, tmp_path, family):
    model = random_models.random_model(family)
    model.save_pretrained(tmp_path / "in")
    oracle.assert_samples_like(tmp_path / "in", model)

    settings = oracle.SETTINGS | {
        "model.pretrained": str(tmp_path / "in"),
        "parallel": layout_for(family),
    }
    if family in random_models.MIXTURES:
        settings["model.balance_loss"] = 0
    job = start(8, settings).finish()
    assert oracle.losses_and_norms(job) == list(oracle.train_with_torch(model, 10))

    braid(
        "export", job.folder, tmp_path / "out", *(["--shard-gb=2e-5"] if family == "qwen3" else [])
    )
    assert (tmp_path / "out/model.safetensors.index.json").exists() == (family == "qwen3")
    exported = oracle.reopen(tmp_path / "out")
    assert exported.config.pad_token_id == model.config.pad_token_id
    oracle.assert_same_logits(exported, model)


OLD_SPELLINGS = [
    (torch.float16, {"rope_theta": 300, "rope_scaling": {"type": "linear", "factor": 3}}),
    (
        torch.bfloat16,
        {
            "rope_scaling": {
                **random_models.YARN,
                "mscale": 2,
                "mscale_all_dim": 1,
                "truncate": False,
            }
        },
    ),
    (
        torch.float32,
        {"rope_scaling": {"type": "yarn", "factor": 2.0, "beta_fast": 4, "attention_factor": 0.8}},
    ),
]


@pytest.mark.parametrize(("dtype", "rope"), OLD_SPELLINGS)
def test_sharded_files_in_each_dtype_and_the_older_spelling(tmp_path, dtype, rope):
    folder = tmp_path / "in"
    random_models.random_model("llama", tie_word_embeddings=True).to(dtype).save_pretrained(
        folder, max_shard_size="20KB"
    )
    assert len(list(folder.glob("*.safetensors"))) > 1
    config = json.loads((folder / "config.json").read_text())
    del config["rope_parameters"]
    config["torch_dtype"] = config.pop("dtype")
    (folder / "config.json").write_text(json.dumps(config | rope))
    oracle.assert_samples_like(folder, oracle.reopen(folder))


def test_the_original_gpt2_layout_without_its_prefix_and_with_masks(tmp_path):
    model = random_models.random_model("gpt2")
    model.config.save_pretrained(tmp_path / "in")
    tensors = model.transformer.state_dict() | {"h.0.attn.bias": torch.ones(1, 1, 64, 64).bool()}
    safetensors.save_file(tensors, tmp_path / "in/model.safetensors")
    oracle.assert_samples_like(tmp_path / "in", model)


def test_a_config_alone_gives_the_shape_with_fresh_weights(start, tmp_path):
    model = random_models.random_model("qwen2", initializer_range=0.3)
    model.config.save_pretrained(tmp_path / "in")
    settings = {"model.config": str(tmp_path / "in/config.json"), "train.steps": 1}
    job = start(1, {**settings, "optimizer": {"lr": 0, "min_lr": 0}}).finish()
    braid("export", job.folder, tmp_path / "out")
    exported = oracle.reopen(tmp_path / "out")
    assert exported.num_parameters() == model.num_parameters()
    assert exported.lm_head.weight.std().item() == pytest.approx(0.3, rel=0.05)


def test_bf16_keeps_imported_weights_and_the_run_outlives_their_folder(start, tmp_path):
    model = random_models.random_model(
        "qwen3", attention_bias=True, attention_dropout=0.1, eos_token_id=[7, 9]
    )
    model.save_pretrained(tmp_path / "in")
    carried = {
        "tokenizer.json": "{}",
        "merges.txt": "",
        "chat_template.jinja": "é {{ messages }}\r\n",
    }
    for name, text in carried.items():
        (tmp_path / "in" / name).write_bytes(text.encode())
    settings = {"model.pretrained": str(tmp_path / "in"), "optimizer": {"lr": 0, "min_lr": 0}}
    settings |= {"train.precision": "bf16", "train.steps": 1, "data.train": as_bytes("README.md")}
    assert "attention_dropout (0.1)" in start(2, settings, "run").finish().output()
    shutil.rmtree(tmp_path / "in")
    (tmp_path / "in").mkdir()
    job = start(1, {**settings, "train.steps": 2}, "run").finish()

    for flags, dtype in ([], torch.bfloat16), (["--dtype", "fp32"], torch.float32):
        folder = tmp_path / str(dtype)
        braid("export", job.folder, folder, *flags)
        exported = safetensors.load_file(folder / "model.safetensors")
        assert exported.keys() == model.state_dict().keys()
        assert all(
            exported[name].equal(values.to(dtype)) for name, values in model.state_dict().items()
        )
    assert all((folder / name).read_bytes() == text.encode() for name, text in carried.items())
    assert transformers.AutoConfig.from_pretrained(folder).eos_token_id == [7, 9]


@pytest.mark.parametrize("family", random_models.FAMILIES)
def test_a_byte_level_export_has_a_tokenizer_and_continues_text_alike(start, tmp_path, family):
    settings = {"model.family": family, "model.positions": 32, "train.steps": 20}
    if family in random_models.MIXTURES:
        settings["model.experts"] = 4
    if family in random_models.WINDOWED:
        settings["model.sliding_window"] = 5
    if family.startswith("qwen3_5"):
        settings["model.linear_layers"] = [0]
    job = start(1, settings).finish()
    braid("export", job.folder, tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    text = "".join(map(chr, range(0x180))) + " é 語 . 🧵\r\n <|endoftext|> e\u0301"
    # transformers composes accents for these families, whatever its tokenizer's files say.
    seen = unicodedata.normalize("NFC", text) if family in ("qwen2", "qwen3_5_moe_text") else text
    assert tokenizer(text).input_ids == list(seen.encode())
    assert tokenizer.decode(list(text.encode())) == text

    tokens = oracle.reopen(tmp_path / "out").generate(
        **tokenizer("The é", return_tensors="pt"), max_new_tokens=20
    )
    options = ["--prompt", "The é", "--temperature=0", "--max-tokens=20", "--device=cpu"]
    assert braid("sample", tmp_path / "out", *options).stdout == tokenizer.decode(tokens[0]) + "\n"
