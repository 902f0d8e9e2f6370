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
}
MIXTURES = ("mixtral", "qwen3_moe")


def random_model(family, **changes):
    """No tensor is left at its first value, so that none can be mistaken for another."""
    torch.manual_seed(0)
    settings = json.loads(json.dumps(FAMILIES[family] | changes))
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **settings)
    )
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model.eval()
