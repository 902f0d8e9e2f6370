"""DeepSeek-V3, GLM-4 MoE and Qwen3.5: their quirks, their files and their routing."""

import json
import shutil

import pytest
from conftest import braid

oracle = pytest.importorskip("oracle")
random_models = pytest.importorskip("random_models")
stored = pytest.importorskip("stored")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

from test_families import STILL, assert_trains_like, edit_config, export, saved

BIAS = "model.layers.1.mlp.gate.e_score_correction_bias"


def tensors_in(folder):
    return safetensors.load_file(folder / "model.safetensors")


def assert_unchanged(folder, expected):
    found = tensors_in(folder)
    for name, values in expected.items():
        assert found[name].dtype == values.dtype, name
        assert found[name].view(torch.uint8).equal(values.view(torch.uint8)), name


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        (
            "deepseek_v3",
            {"q_lora_rank": None, "rope_interleave": False, "norm_topk_prob": False}
            | {"first_k_dense_replace": 0, "rope_parameters": random_models.PLAIN_ROPE}
            | {"qk_nope_head_dim": 16, "qk_rope_head_dim": 16, "v_head_dim": 48},
        ),
        ("glm4_moe", {"use_qk_norm": False, "n_group": 1, "topk_group": 1, "n_shared_experts": 1}),
        ("qwen3_5_text", {"num_key_value_heads": 1, "linear_conv_kernel_dim": 2}),
    ],
)
def test_the_other_values_of_each_quirk(start, tmp_path, family, changes):
    model = saved(tmp_path / "in", family, **changes)
    oracle.assert_samples_like(tmp_path / "in", model)
    layout = {"parallel": {"tensor": 2, "context": 2}, "train.recompute": "selective"}
    job = assert_trains_like(start, tmp_path / "in", model, 4, layout)
    oracle.assert_same_logits(oracle.reopen(export(job)), model)


@pytest.mark.parametrize("family", ["deepseek_v3", "qwen3_5_text"])
def test_packed_documents_train_as_each_would_alone(start, tmp_path, family):
    end = ord("i")

    def loss_by_document(model, batch):
        cut = [row.tensor_split((row == end).nonzero().flatten() + 1) for row in batch]
        documents = [document for row in cut for document in row if len(document) > 1]
        assert len(documents) > len(batch)
        logits = torch.cat([model(document[None, :-1]).logits[0] for document in documents])
        labels = torch.cat([document[1:] for document in documents])
        return torch.nn.functional.cross_entropy(logits, labels)

    model = saved(tmp_path / "in", family)
    given = {"model.pretrained": str(tmp_path / "in"), "model.end_of_text": end, "train.steps": 3}
    given |= {"data.isolate_documents": True, "parallel.context": 2}
    job = start(2, oracle.SETTINGS | given).finish()
    assert oracle.losses_and_norms(job) == list(oracle.train_with_torch(model, 3, loss_by_document))


def test_deepseeks_own_spelling_of_yarn(start, tmp_path):
    model = saved(folder := tmp_path / "in", "deepseek_v3")
    yarn = dict(model.config.rope_parameters)
    older = {"rope_theta": yarn.pop("rope_theta"), "rope_scaling": {"type": yarn.pop("rope_type")}}
    older["rope_scaling"] |= yarn
    edit_config(folder, older | {"scoring_func": "sigmoid"}, without=["rope_parameters"])
    oracle.assert_samples_like(folder, model)
    job = start(1, STILL | {"model.pretrained": str(folder)}).finish()
    oracle.assert_same_logits(oracle.reopen(export(job)), model)


def in_block_fp8(weight, block):
    """The codes, their scales, and what the two stand for."""
    grid = [-(-size // side) for size, side in zip(weight.shape, block, strict=True)]
    scales = (1 + torch.rand(grid)) / 512
    spread = torch.kron(scales, torch.ones(block))[: weight.shape[0], : weight.shape[1]]
    codes = (weight / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * spread


@pytest.mark.parametrize("block", [[128, 128], [12, 10]])
def test_block_scaled_fp8_weights_and_an_mtp_layer(start, tmp_path, block):
    saved(folder := tmp_path / "in", "deepseek_v3")
    shutil.copytree(folder, exact := tmp_path / "exact")
    tensors, plain = tensors_in(folder), tensors_in(folder)
    for name in [name for name in plain if "_proj" in name and name.endswith(".weight")]:
        tensors[name], tensors[f"{name}_scale_inv"], plain[name] = in_block_fp8(plain[name], block)
    last = {name: values.clone() for name, values in tensors.items() if ".layers.2." in name}
    mtp = {name.replace(".layers.2.", ".layers.3."): values for name, values in last.items()}
    mtp["model.layers.3.eh_proj.weight"] = torch.randn(32, 64).bfloat16()
    safetensors.save_file(tensors | mtp, folder / "model.safetensors")
    safetensors.save_file(plain, exact / "model.safetensors")
    assert "F8_E4M3" in braid("sample", folder, "--prompt=[1]", "--device=cpu", status=2).stderr

    edit_config(
        folder, {"quantization_config": {"quant_method": "fp8", "weight_block_size": block}}
    )
    oracle.assert_samples_like(folder, model := oracle.reopen(exact))
    layout = {"parallel": {"tensor": 2, "expert": 2}, "optimizer.shard_weights": True}
    job = assert_trains_like(start, folder, model, 4, layout)
    assert job.output().count("does not train model.layers.3;") == 1
    shutil.rmtree(folder)
    assert_unchanged(out := export(job), mtp)
    reopened = transformers.AutoModelForCausalLM.from_pretrained(out)
    oracle.assert_same_logits(reopened, model)


def multimodal_qwen(folder, family, **options):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    vision |= {"out_hidden_size": 32, "patch_size": 2, "num_position_embeddings": 16}
    text = json.loads(json.dumps(random_models.FAMILIES[family]))
    tied = text.get("tie_word_embeddings", False)
    config = transformers.AutoConfig.for_model(
        family.removesuffix("_text"),
        text_config=text,
        vision_config=vision,
        tie_word_embeddings=tied,
    )
    torch.manual_seed(0)
    model = random_models.perturbed(transformers.AutoModelForImageTextToText.from_config(config))
    model.save_pretrained(folder, **options)
    mtp = {"mtp.fc.weight": torch.randn(32, 64), "mtp.layers.0.norm.weight": torch.randn(32)}
    safetensors.save_file(tensors_in(folder) | mtp, folder / "model.safetensors")
    return model


@pytest.mark.parametrize(
    ("family", "is_original"), [("qwen3_5_text", True), ("qwen3_5_moe_text", False)]
)
def test_a_multimodal_qwen_keeps_its_vision_tower_and_its_mtp(start, tmp_path, family, is_original):
    model = multimodal_qwen(folder := tmp_path / "in", family, save_original_format=is_original)
    others = {n: v for n, v in tensors_in(folder).items() if n.startswith(("model.visual", "mtp"))}
    oracle.assert_samples_like(folder, model)
    job = assert_trains_like(start, folder, model, 2, {"parallel.pipeline": 2})
    assert job.output().count("does not train model.visual or mtp;") == 1
    assert_unchanged(out := export(job), others)
    exported, report = type(model).from_pretrained(out, output_loading_info=True)
    assert not any(report.values()), report
    oracle.assert_same_logits(exported, model)


def test_the_bias_evens_out_a_skewed_load_alike_in_every_layout_and_across_a_resume(
    start, tmp_path
):
    model = random_models.random_model("deepseek_v3", num_hidden_layers=2, n_group=1, topk_group=1)
    model.model.layers[1].mlp.gate.e_score_correction_bias[:2] += 0.3
    model.save_pretrained(tmp_path / "in")
    settings = {"model.pretrained": str(tmp_path / "in"), "model.routing_bias_rate": 0.003}
    settings |= {"data.sequence_length": 64, "train.global_batch": 16, "monitor.log_every": 1}
    settings |= {"optimizer": {"lr": 0, "min_lr": 0}, "train.steps": 110, "train.micro_batch": 8}
    alone = start(1, settings).finish()
    split = {"parallel": {"tensor": 2, "expert": 2}, "train.steps": 30}
    start(4, settings | split, "run").finish()
    resumed = start(2, settings | {"parallel.context": 2}, "run").finish()

    loads = [step["expert_load"] for step in alone.events("step")]
    assert loads[0] > 2 and max(loads[-10:]) < 1.3
    assert [step["expert_load"] for step in resumed.events("step")] == loads
    ours, theirs = (
        tensors_in(export(job, job.folder.name + "-out"))[BIAS] for job in (alone, resumed)
    )
    assert ours.equal(theirs) and not ours.equal(tensors_in(tmp_path / "in")[BIAS])
    assert tensors_in(export(alone, "halved", "--dtype=bf16"))[BIAS].equal(ours)


def test_an_adapter_cannot_hold_a_bias_that_has_moved(start, tmp_path):
    saved(tmp_path / "in", "glm4_moe")
    settings = {"model.pretrained": str(tmp_path / "in"), "lora.rank": 2, "train.steps": 1}
    job = start(1, settings | {"model.routing_bias_rate": 1e-3}).finish()
    refusal = braid("export", job.folder, tmp_path / "adapter", "--adapter", status=2).stderr
    assert "model.routing_bias_rate has moved" in refusal
    moves = tensors_in(export(job))[BIAS] - tensors_in(tmp_path / "in")[BIAS]
    assert moves.abs().max().item() == pytest.approx(1e-3, rel=1e-3)


def test_the_balance_loss_of_sigmoid_scores_is_deepseeks_sequence_wise_one(start, tmp_path):
    model = saved(tmp_path / "in", "deepseek_v3", num_hidden_layers=2)
    routed = []
    model.model.layers[1].mlp.gate.register_forward_hook(lambda *call: routed.extend(call[2]))
    batch = torch.tensor(list(oracle.TEXT)).unfold(0, 17, 16)[:8]
    logits = model(batch[:, :-1]).logits
    shares = torch.nn.functional.normalize(routed[0].sigmoid(), p=1).view(8, 16, 8).mean(1)
    picked = torch.nn.functional.one_hot(routed[2], 8).sum(1).view(8, 16, 8).float().mean(1)
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
    (loss + 20 * (8 * picked * shares).sum(1).mean()).backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()

    settings = {"model.pretrained": str(tmp_path / "in"), "model.balance_loss": 20}
    job = start(2, oracle.SETTINGS | settings | {"train.steps": 1, "parallel.context": 2}).finish()
    assert oracle.losses_and_norms(job) == [pytest.approx([loss.item(), norm], rel=1e-5)]


@pytest.mark.parametrize(
    ("family", "changes", "words"),
    [
        ("deepseek_v3", {"n_group": 3}, "into equal groups of two or more"),
        ("deepseek_v3", {"topk_group": 1}, "leaves only 2 experts"),
        ("deepseek_v3", {"scoring_func": "softmax"}, 'scoring_func is "softmax"'),
        ("deepseek_v3", {"qk_rope_head_dim": 5}, "model.rope_head_dim is 5"),
        ("deepseek_v3", {"num_hidden_layers": 1, "first_k_dense_replace": 0}, "lacks"),
        ("glm4_moe", {"first_k_dense_replace": "one"}, "first_k_dense_replace"),
        ("qwen3_5_text", {"linear_num_value_heads": 3}, "not a multiple of model.linear_key_heads"),
        ("qwen3_5_text", {"layer_types": ["sliding_attention"] * 3}, "full and linear attention"),
    ],
)
def test_what_braid_cannot_honour_is_refused_by_name(tmp_path, family, changes, words):
    saved(tmp_path, family)
    edit_config(tmp_path, changes)
    assert words in braid("sample", tmp_path, "--prompt=[1]", "--device=cpu", status=2).stderr
