"""The configs of published models give the parameter counts on their cards, and have a plan."""

import json

import pytest
from conftest import braid

SIZE_KEYS = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
SIZE_KEYS += ("num_attention_heads", "num_key_value_heads")
PHI_MINI = {"tie_word_embeddings": True, "partial_rotary_factor": 0.75, "sliding_window": 262144}
MXFP4 = {"quantization_config": {"quant_method": "mxfp4"}}

GLM = {"head_dim": 128, "attention_bias": True}
DEEPSEEK = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
WRAPPERS = ("gemma3", "qwen3_5", "qwen3_5_moe")
# The type, the values of SIZE_KEYS, the other keys, and the count, which is the language model's.
MODELS = {
    "Mistral-7B-v0.1": ("mistral", (32000, 4096, 14336, 32, 32, 8), {}, 7_241_732_096),
    "Mistral-Nemo-Base-2407": (
        "mistral",
        (131072, 5120, 14336, 40, 32, 8),
        {"head_dim": 128, "sliding_window": None},
        12_247_782_400,
    ),
    "gemma-2-9b": ("gemma2", (256000, 3584, 14336, 42, 16, 8), {}, 9_241_705_984),
    "gemma-3-1b": ("gemma3_text", (262144, 1152, 6912, 26, 4, 1), {}, 999_885_952),
    "gemma-3-4b": ("gemma3", (262208, 2560, 10240, 34, 8, 4), {}, 3_880_263_168),
    "gemma-3-12b": ("gemma3", (262208, 3840, 15360, 48, 16, 8), {}, 11_766_034_176),
    "gemma-3-27b": ("gemma3", (262208, 5376, 21504, 62, 32, 16), {"head_dim": 128}, 27_009_346_304),
    "OLMo-2-1124-7B": ("olmo2", (100352, 4096, 11008, 32, 32, 32), {}, 7_298_617_344),
    "OLMo-2-1124-13B": ("olmo2", (100352, 5120, 13824, 40, 40, 40), {}, 13_716_198_400),
    "Olmo-3-1025-7B": ("olmo3", (100278, 4096, 11008, 32, 32, 32), {}, 7_298_011_136),
    "Olmo-3-1125-32B": ("olmo3", (100278, 5120, 27648, 64, 40, 8), {}, 32_233_522_176),
    "Phi-3-mini": (
        "phi3",
        (32064, 3072, 8192, 32, 32, 32),
        {"sliding_window": 2047},
        3_821_079_552,
    ),
    "Phi-4-mini": ("phi3", (200064, 3072, 8192, 32, 24, 8), PHI_MINI, 3_836_021_760),
    "phi-4": ("phi3", (100352, 5120, 17920, 40, 40, 10), {}, 14_659_507_200),
    "SmolLM3-3B": ("smollm3", (128256, 2048, 11008, 36, 16, 4), {}, 3_075_098_624),
    "gpt-oss-20b": (
        "gpt_oss",
        (201088, 2880, 2880, 24, 64, 8),
        MXFP4 | {"num_local_experts": 32},
        20_914_757_184,
    ),
    "gpt-oss-120b": ("gpt_oss", (201088, 2880, 2880, 36, 64, 8), MXFP4, 116_829_156_672),
    "GLM-4.5-Air": ("glm4_moe", (151552, 4096, 10944, 46, 96, 8), GLM, 106_852_245_504),
    "Qwen3.5-9B": ("qwen3_5", (248320, 4096, 12288, 32, 16, 4), {}, 8_953_803_264),
    "Qwen3.5-27B": (
        "qwen3_5",
        (248320, 5120, 17408, 64, 24, 4),
        {"linear_num_value_heads": 48},
        26_895_998_464,
    ),
    "Qwen3.5-35B-A3B": ("qwen3_5_moe", (248320, 2048, None, 40, 16, 2), {}, 34_660_610_688),
}
LARGE_MODELS = {
    "DeepSeek-V3": ("deepseek_v3", (129280, 7168, 18432, 61, 128, 128), DEEPSEEK, 671_026_404_352),
    "GLM-4.5": (
        "glm4_moe",
        (151552, 5120, 12288, 92, 96, 8),
        GLM
        | {"n_routed_experts": 160, "moe_intermediate_size": 1536}
        | {"first_k_dense_replace": 3, "use_qk_norm": True},
        352_797_814_784,
    ),
    "Qwen3.5-397B-A17B": (
        "qwen3_5_moe",
        (248320, 4096, None, 60, 32, 2),
        {"num_experts": 512, "num_experts_per_tok": 10, "linear_num_value_heads": 64}
        | {"moe_intermediate_size": 1024, "shared_expert_intermediate_size": 1024},
        396_346_350_336,
    ),
}


@pytest.mark.parametrize("name", MODELS | LARGE_MODELS)
def test_a_published_config_has_its_count_and_a_plan(tmp_path, name):
    model_type, sizes, others, count = (MODELS | LARGE_MODELS)[name]
    keys = dict(zip(SIZE_KEYS, sizes, strict=True)) | others
    config = {"model_type": model_type} | (
        {"text_config": keys} if model_type in WRAPPERS else keys
    )
    (tmp_path / "config.json").write_text(json.dumps(config))
    size = ["--gpus=2048", "train.global_batch=4096"] if name in LARGE_MODELS else ["--gpus=64"]
    words = [f"model.config={tmp_path}", "parallel=auto", *size, "--hardware=h100", "--json"]
    found = json.loads(braid("plan", "configs/llama3-8b.json", *words).stdout)
    assert found["parameters"] == count
    assert found["layouts"][0]["fits"]
