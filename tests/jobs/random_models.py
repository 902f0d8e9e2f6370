"""A small model of each family, in transformers."""

import json

import torch
import transformers

SPACE = ord(" ")
ROTARY = {
    "vocab_size": 259,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-3,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
    "eos_token_id": None,
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
NO_DROPOUT = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
PLAIN_ROPE = {"rope_type": "default", "rope_theta": 40.0}
LONGROPE = {"rope_type": "longrope", "rope_theta": 500.0, "partial_rotary_factor": 0.75}
LONGROPE |= {"short_factor": [1.0, 1.3, 2.0], "long_factor": [1.5, 4.0, 9.0]}
WINDOW = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}
BIASED = ROTARY | {"head_dim": 16, "attention_bias": True, "pad_token_id": SPACE}
GEMMA = BIASED | WINDOW | {"query_pre_attn_scalar": 7, "final_logit_softcapping": 2.0}

DEEPSEEK_MOE = {"num_hidden_layers": 3, "first_k_dense_replace": 1, "moe_intermediate_size": 16}
DEEPSEEK_MOE |= {"n_routed_experts": 8, "num_experts_per_tok": 3, "n_group": 4, "topk_group": 2}
DEEPSEEK_MOE |= {"n_shared_experts": 2, "routed_scaling_factor": 1.7}
LATENT = {"num_key_value_heads": 4, "q_lora_rank": 20, "kv_lora_rank": 12, "v_head_dim": 10}
LATENT |= {"qk_nope_head_dim": 8, "qk_rope_head_dim": 6, "attention_bias": True}
LATENT |= {"rope_parameters": YARN | {"rope_theta": 500.0, "mscale": 0.7, "mscale_all_dim": 1.3}}
HYBRID = BIASED | {"num_hidden_layers": 3, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
HYBRID |= {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
HYBRID |= {"linear_key_head_dim": 8, "linear_value_head_dim": 12}


def two_ropes(full):
    return {"full_attention": {**full, "rope_theta": 500.0}, "sliding_attention": PLAIN_ROPE}


FAMILIES = {
    "gpt2": {
        "vocab_size": 259,
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 4,
        "n_positions": 64,
        "n_inner": 40,
    }
    | {"layer_norm_epsilon": 1e-3, "bos_token_id": None, "eos_token_id": None, **NO_DROPOUT},
    "llama": ROTARY
    | {"head_dim": 12, "attention_bias": True, "mlp_bias": True, "pad_token_id": SPACE}
    | {"rope_parameters": {**LLAMA3, "rope_theta": 500.0, "original_max_position_embeddings": 32}},
    "qwen2": ROTARY
    | {"tie_word_embeddings": True, "rope_parameters": {**YARN, "rope_theta": 500.0}},
    "qwen3": ROTARY | {"head_dim": 16},
    "mixtral": ROTARY | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": ROTARY
    | {"head_dim": 16, "attention_bias": True, "num_hidden_layers": 3, "mlp_only_layers": [1]}
    | {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 24}
    | {"norm_topk_prob": False},
    "mistral": ROTARY | {"head_dim": 12, "sliding_window": 3},
    "gemma2": GEMMA | {"attn_logit_softcapping": 0.5},
    "gemma3_text": GEMMA | {"rope_parameters": two_ropes({"rope_type": "linear", "factor": 8.0})},
    "olmo2": BIASED,
    "olmo3": BIASED | WINDOW | {"rope_parameters": two_ropes(YARN)},
    "phi3": ROTARY
    | {"sliding_window": 3, "pad_token_id": SPACE, "rope_parameters": LONGROPE}
    | {"original_max_position_embeddings": 32},
    "gpt_oss": BIASED
    | WINDOW
    | {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 64}
    | {"swiglu_limit": 0.8, "rope_parameters": {**YARN, "rope_theta": 500.0, "truncate": False}},
    "smollm3": BIASED | WINDOW | {"use_sliding_window": True, "no_rope_layers": [0, 1]},
    "deepseek_v3": ROTARY | DEEPSEEK_MOE | LATENT | {"pad_token_id": SPACE},
    "glm4_moe": BIASED | DEEPSEEK_MOE | {"use_qk_norm": True},
    "qwen3_5_text": HYBRID | {"tie_word_embeddings": True},
    "qwen3_5_moe_text": HYBRID
    | {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 24}
    | {"shared_expert_intermediate_size": 20},
}
MIXTURES = [name for name, keys in FAMILIES.items() if "num_experts_per_tok" in keys]
WINDOWED = [name for name, keys in FAMILIES.items() if "sliding_window" in keys]


def random_model(family, **changes):
    """No tensor is left at its first value, so that none can be mistaken for another."""
    torch.manual_seed(0)
    settings = json.loads(json.dumps(FAMILIES[family] | changes))
    config = transformers.AutoConfig.for_model(family, **settings)
    return perturbed(
        transformers.AutoModelForCausalLM.from_config(config, **eager_if_capped(config))
    )


def eager_if_capped(config):
    """transformers' default attention leaves the soft cap out."""
    is_capped = getattr(config, "attn_logit_softcapping", None)
    return {"attn_implementation": "eager"} if is_capped else {}


def perturbed(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
        for name, buffer in model.named_buffers():
            if name.endswith("e_score_correction_bias"):
                buffer.add_(0.1 * torch.randn_like(buffer))
    return model.eval()
