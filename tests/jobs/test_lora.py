"""LoRA and QLoRA through the real programs, with PEFT and bitsandbytes as the oracles."""

import json

import pytest
from conftest import braid

adapters = pytest.importorskip("adapters")
oracle = pytest.importorskip("oracle")
prepared = pytest.importorskip("prepared")
tuning = pytest.importorskip("tuning")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

SPLIT = (4, {"parallel": {"tensor": 2, "sequence": True, "pipeline": 2}})
SHARDED = (2, {"optimizer.shard_weights": True})
EXPERTS = (4, {"parallel": {"tensor": 2, "expert": 2}, "model.balance_loss": 0})
ALONE = (1, {})
TOKENS = [ord("e"), 200, ord("(")]

# The family, PEFT's options, and the layout.
CASES = {
    "llama alone": ("llama", {}, ALONE),
    "llama split": ("llama", {"use_rslora": True}, SPLIT),
    "gpt2": ("gpt2", {"fan_in_fan_out": True}, SPLIT),
    "some targets": (
        "qwen3",
        {"target_modules": ["v_proj", "up_proj"], "layers_to_transform": [1]},
        SPLIT,
    ),
    "whole modules": (
        "llama",
        {"modules_to_save": ["embed_tokens", "lm_head", "input_layernorm"], "bias": "lora_only"},
        SHARDED,
    ),
    "a head that is untied": ("qwen2", {"modules_to_save": ["lm_head"]}, ALONE),
    "tied tokens": ("qwen2", {"trainable_token_indices": TOKENS}, SPLIT),
    "mixtral": ("mixtral", {}, EXPERTS),
    "qwen3_moe": (
        "qwen3_moe",
        {"target_modules": ["q_proj"], "target_parameters": ["mlp.experts.down_proj"]},
        EXPERTS,
    ),
    **{
        family: (family, {}, (2, {"parallel.tensor": 2}))
        for family in ("mistral", "gemma3_text", "olmo2", "olmo3", "phi3", "smollm3")
    },
    "deepseek_v3": ("deepseek_v3", {}, EXPERTS),
    "glm4_moe": ("glm4_moe", {"target_modules": ["o_proj", "shared_experts.up_proj"]}, SPLIT),
    "qwen3_5_text": ("qwen3_5_text", {"modules_to_save": ["linear_attn.norm"]}, SPLIT),
    "qwen3_5_moe_text": ("qwen3_5_moe_text", {}, EXPERTS),
    "gpt_oss": (
        "gpt_oss",
        {"target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]},
        EXPERTS,
    ),
}


def export(job, name, *flags):
    braid("export", job.folder, out := job.folder.parent / name, *flags)
    return out


def merged_adapter(start, folder):
    still = {"lora.from": str(folder), "train.steps": 1, "optimizer": {"lr": 0, "min_lr": 0}}
    return oracle.reopen(export(start(1, still).finish(), "again"))


def train_from(start, folder, model, layout, **settings):
    """Braid and PEFT each train the adapter for ten steps."""
    ranks, keys = layout
    job = start(ranks, oracle.SETTINGS | keys | {"lora.from": str(folder)} | settings).finish()
    assert oracle.losses_and_norms(job) == list(oracle.train_with_torch(model, 10))
    return job


@pytest.mark.parametrize("case", CASES)
def test_an_adapter_trains_as_in_peft_and_both_exports_have_its_logits(start, tmp_path, case):
    family, options, layout = CASES[case]
    base = adapters.save_base(tmp_path / "base", family)
    model = adapters.random_adapter(base, **options)
    model.save_pretrained(tmp_path / "in")
    job = train_from(start, tmp_path / "in", model, layout)
    oracle.assert_same_logits(oracle.reopen(export(job, "merged")), model)
    oracle.assert_same_logits(adapters.reopen(base, export(job, "out", "--adapter")), model)
    oracle.assert_samples_like(job.folder, model)


@pytest.mark.parametrize(
    ("family", "layout"),
    [("llama", ALONE), ("llama", SPLIT), ("gpt2", SHARDED), ("mixtral", EXPERTS)],
)
def test_qlora_trains_on_bitsandbytes_weights(start, tmp_path, family, layout):
    base = adapters.save_base(tmp_path / "base", family)
    model = adapters.random_adapter(base, fan_in_fan_out=family == "gpt2")
    model.save_pretrained(tmp_path / "in")
    job = train_from(
        start, tmp_path / "in", adapters.round_base_to_nf4(model), layout, **{"lora.base": "nf4"}
    )
    oracle.assert_same_logits(oracle.reopen(export(job, "merged")), model)


@pytest.mark.parametrize("model", [{"ffn": 1000}, {"family": "mixtral", "experts": 3, "ffn": 192}])
def test_nf4_has_the_codes_of_bitsandbytes(start, model):
    """Equal values are equal codes, since a block's sixteen levels differ."""
    still = {"optimizer": {"lr": 0, "min_lr": 0}, "train.steps": 1, "model": {"hidden": 96} | model}
    whole = safetensors.load_file(export(start(1, still).finish(), "whole") / "model.safetensors")
    job = start(
        4,
        still
        | {
            "lora": {"rank": 2, "base": "nf4"},
            "parallel.tensor": 2,
            "optimizer.shard_weights": True,
        },
    )
    rounded = safetensors.load_file(export(job.finish(), "rounded") / "model.safetensors")
    for name, weight in whole.items():
        assert rounded[name].equal(
            adapters.through_nf4(weight) if "_proj" in name or ".experts." in name else weight
        ), name


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("mixtral", {"lora.targets": "all-linear"}),
        ("gpt_oss", {"lora.targets": "all-linear,router,gate_up_proj"}),
        ("deepseek_v3", {"lora.targets": "all-linear"}),
        ("glm4_moe", {"lora.targets": "gate_up_proj,down_proj"}),
        ("qwen3_5_moe_text", {"lora.targets": "in_proj_z,in_proj_a,up_proj,down_proj"}),
        ("qwen3_5_moe_text", {"lora.targets": "all-linear,experts"}),
        ("qwen3_moe", {"lora.targets": "up_proj,o_proj", "model.freeze": "layers.0"}),
        ("qwen2", {"lora.modules_to_save": "embed_tokens,norm"}),
        ("gpt2", {"lora.targets": "attn.c_proj", "lora.modules_to_save": "ln_f.weight"}),
        ("llama", {"model.trainable_tokens": TOKENS}),
        ("qwen2", {"model.trainable_tokens": TOKENS, "model.tie_embeddings": False}),
        (
            "qwen2",
            {
                "model.trainable_tokens": TOKENS,
                "model.tie_embeddings": False,
                "lora.modules_to_save": "lm_head",
            },
        ),
    ],
)
def test_peft_and_braid_load_an_adapter_that_braid_began(start, tmp_path, family, settings):
    base = adapters.save_base(tmp_path / "base", family)
    lora = {"model.pretrained": str(base), "lora": {"rank": 3, "alpha": 9}}
    job = start(2, oracle.SETTINGS | lora | settings).finish()
    merged = oracle.reopen(export(job, "merged"))
    assert (
        abs(
            oracle.logits_of(merged, oracle.PROMPT)
            - oracle.logits_of(oracle.reopen(base), oracle.PROMPT)
        ).max()
        > 0.1
    )
    oracle.assert_same_logits(adapters.reopen(base, export(job, "out", "--adapter")), merged)
    oracle.assert_same_logits(merged_adapter(start, tmp_path / "out"), merged)


@pytest.mark.parametrize("family", ["llama", "qwen2"])
@pytest.mark.parametrize("trained", ["modules_to_save", "trainable_token_indices"])
def test_an_adapter_of_a_resized_model_has_pefts_logits(start, tmp_path, family, trained):
    base = oracle.reopen(adapters.save_base(tmp_path / "base", family))
    vocab = base.config.vocab_size
    base.resize_token_embeddings(vocab + 2)
    tables = ["embed_tokens", "lm_head"] if trained == "modules_to_save" else [vocab + 1, vocab]
    model = adapters.random_adapter(base, **{trained: tables})
    model.save_pretrained(tmp_path / "in")
    oracle.assert_same_logits(merged_adapter(start, tmp_path / "in"), model)


def test_the_configs_targets_add_to_the_adapters(start, tmp_path):
    model = adapters.random_adapter(
        adapters.save_base(tmp_path / "base"), target_modules=["q_proj"]
    )
    model.save_pretrained(tmp_path / "in")
    settings = {"lora": {"from": str(tmp_path / "in"), "targets": "k_proj"}, "train.steps": 1}
    adapter = export(start(1, settings).finish(), "out", "--adapter")
    assert json.loads((adapter / "adapter_config.json").read_text())["target_modules"] == [
        "k_proj",
        "q_proj",
    ]


def test_an_adapter_cannot_carry_another_rope(start, tmp_path):
    base = {"model.pretrained": str(adapters.save_base(tmp_path / "base"))}
    job = start(1, base | {"lora.rank": 2, "model.rope_theta": 77, "train.steps": 1}).finish()
    refusal = braid("export", job.folder, tmp_path / "out", "--adapter", status=2).stderr
    assert "model.rope_theta" in refusal and not (tmp_path / "out").exists()


def test_added_tokens_are_learnt_and_every_command_takes_the_run(start, serve, tmp_path):
    base = tuning.save_base(tmp_path / "base", tie_word_embeddings=True)
    (tmp_path / "template.jinja").write_text(tuning.TEMPLATE)
    chats = str(prepared.write_records(tmp_path / "chats.jsonl", 8 * tuning.CHATS))
    data = {
        "train": chats,
        "validation": chats,
        "sequence_length": 64,
        "special_tokens": tuning.MARKS,
    }
    settings = {
        "model.pretrained": str(base),
        "data": data | {"chat_template": str(tmp_path / "template.jinja")},
    }
    settings |= {
        "lora": {"rank": 16, "dropout": 0.05},
        "train": {"steps": 150, "eval_batches": 100},
    }
    job = start(2, settings | {"optimizer": {"lr": 1e-2, "warmup_steps": 5}}).finish()

    adapter = export(job, "out", "--adapter")
    tokenizer = transformers.AutoTokenizer.from_pretrained(adapter)
    loss, _ = tuning.masked_loss(
        adapters.reopen(tuning.grown(base, 402), adapter), tokenizer, tuning.CHATS
    )
    assert job.events("eval")[-1]["loss"] == pytest.approx(loss, rel=1e-5)
    evaluated = braid("eval", job.folder / "config.json", "parallel.tensor=2", ranks=2).stdout
    assert f"{loss:.3f}"[:-1] in evaluated
    question, answer = next(iter(tuning.ANSWERS.items()))
    said = braid("chat", job.folder, "--temperature=0", "--device=cpu", given=question + "\n")
    assert said.stdout == answer + "\n"
    request = {"messages": [{"role": "user", "content": question}], "temperature": 0}
    reply = serve(job.folder).answer("/v1/chat/completions", request)
    assert reply["choices"][0]["message"]["content"] == answer


@pytest.mark.parametrize(
    ("options", "words", "reason"),
    [
        ({"use_dora": True}, [], "use_dora"),
        ({"lora_bias": True}, [], "lora_bias"),
        ({"rank_pattern": {"q_proj": 2}}, [], "rank_pattern"),
        ({"alpha_pattern": {"q_proj": 2}}, [], "alpha_pattern"),
        ({"target_modules": ["q_proj", "lm_head"]}, [], "lm_head"),
        ({"target_modules": ["q_proj", "embed_tokens"]}, [], "embed_tokens"),
        ({}, ["lora.rank=8"], "lora.rank is 8"),
        ({}, ["model.freeze=layers.0"], "model.freeze excludes"),
        ({"base_model_name_or_path": "/gone"}, [], "Give its place as model.pretrained"),
        ({}, ["model.freeze=layers.{0,1}"], "only a range"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(start, tmp_path, options, words, reason):
    model = adapters.random_adapter(adapters.save_base(tmp_path / "base"), **options)
    if "base_model_name_or_path" in options:
        model.peft_config["default"].base_model_name_or_path = options["base_model_name_or_path"]
    model.save_pretrained(tmp_path / "in", save_embedding_layers=False)
    words = [
        f"lora.from={tmp_path / 'in'}",
        f"output={tmp_path / 'run'}",
        "monitor.port=null",
        *words,
    ]
    assert reason in braid("train", "configs/tiny.json", *words, status=2).stderr


@pytest.mark.parametrize(
    ("model", "settings", "card", "gigabytes"),
    [
        ("8b", [], "rtx4090", 24),
        ("8b", ["lora.base=nf4"], "rtx4090", 12),
        ("70b", ["lora.base=nf4"], "h100", 80),
    ],
)
def test_llama_3_fits_on_one_card(tmp_path, model, settings, card, gigabytes):
    (tmp_path / "card.json").write_text(json.dumps({"base": card, "memory_gib": gigabytes * 0.93}))
    words = [
        "lora.rank=16",
        "data.sequence_length=2048",
        "train.global_batch=16",
        "parallel=auto",
        *settings,
    ]
    flags = ["--gpus=1", "--hardware", tmp_path / "card.json", "--json"]
    assert json.loads(braid("plan", f"configs/llama3-{model}.json", *words, *flags).stdout)[
        "layouts"
    ][0]["fits"]
