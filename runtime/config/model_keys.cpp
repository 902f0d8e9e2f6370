#include "runtime/config/key_makers.h"
#include "runtime/config/object_keys.h"

namespace braid {
namespace {

using namespace value_types;  // NOLINT(google-build-using-namespace): the table's vocabulary

constexpr Integer kHiddenWidth{1, kMaxRowWidth / 4};  // so that the usual ffn is within kWidth
constexpr Integers kBlockList{{0, kSmallCount.max}};
constexpr Real kSoftCap{"that is 0, or from 1e-6 to 1e6", 0, 1e6,
                        [](double cap) { return cap == 0 || cap >= 1e-6; }};

struct FamilyType {
  Choice<size_t> choice{family_names()};

  std::string expected() const { return choice.expected(); }
  Json schema() const { return choice.schema(); }
  std::optional<Family> read(const Json& json) const {
    return choice.read(json) ? std::optional(Family(json.get<std::string>())) : std::nullopt;
  }
  static Json write(Family family) { return family.name(); }
};

struct Factors {
  static std::string expected() { return concat("a list of numbers ", kPositive.range); }
  static Json schema() { return one_or_list_of(kPositive.schema()); }
  static std::optional<std::vector<double>> read(const Json& json) {
    return read_items(kPositive, json);
  }
  static Json write(const std::vector<double>& value) { return value; }
};

struct RopeScalingType {
  const char* key;

  static std::string expected() {
    return R"(an object as transformers has it, such as '{"rope_type": "linear", "factor": 2}')";
  }
  std::optional<RopeScaling> read(Json json) const {
    if (!json.is_object()) return {};
    if (json.contains("type")) json.emplace("rope_type", Json(json.at("type")));  // its older name
    json.erase("type");
    if (json == Json{{"rope_type", "default"}}) return RopeScaling();  // null would take a folder's
    return read_object(key, json, rope_scaling_keys);
  }
  static Json schema() {
    Json object = object_schema(rope_scaling_keys, &RopeScaling::type, rope_type_names().size());
    object["properties"]["type"] = Json(object.at("properties").at("rope_type"));
    object["required"] = {"factor"};
    return object;
  }
  static Json write(RopeScaling scaling) { return write_object(rope_scaling_keys(scaling)); }
};

std::vector<Key> attention_keys(ModelConfig& model) {
  return {
      nullable("model.rope_theta", model.rope_theta, kPositive,
               "The RoPE base frequency. `null`: the family's."),
      nullable("model.rope_scaling", model.rope_scaling, RopeScalingType{"model.rope_scaling"},
               "[RoPE scaling](configuration.md#rope), as in transformers"),
      nullable("model.local_rope_theta", model.local_rope_theta, kPositive,
               "The same for the sliding layers, in the families that set them apart"),
      nullable("model.local_rope_scaling", model.local_rope_scaling,
               RopeScalingType{"model.local_rope_scaling"}, "And their scaling"),
      nullable("model.partial_rotary_factor", model.partial_rotary_factor,
               Real{"above 0, and at most 1", 1e-30, 1},
               "The part of each head that RoPE turns. `null`: the family's."),
      nullable("model.nope_layers", model.nope_layers, kBlockList,
               "Blocks, from 0, that have no RoPE. `null`: the family's."),
      nullable("model.sliding_window", model.sliding_window, Integer{0, INT32_MAX},
               "The tokens that a [sliding layer](configuration.md#sliding-windows) sees, with "
               "its own. 0: all; `null`: the family's."),
      nullable("model.sliding_layers", model.sliding_layers, kBlockList,
               "Blocks, from 0, that have the window. `null`: the family's."),
      nullable("model.query_pre_attn_scalar", model.query_pre_attn_scalar, kWidth,
               "Scores are divided by its square root. `null`: `head_dim`."),
      nullable("model.attention_soft_cap", model.attention_soft_cap, kSoftCap,
               "c turns a score z into c·tanh(z / c). 0: none; `null`: the family's."),
      nullable("model.attention_bias", model.attention_bias, Flag{},
               "Biases in those of attention's projections that have them in the family"),
      nullable("model.qk_norm", model.qk_norm, Flag{},
               "An RMSNorm of each query and key head, where the family has the choice"),
  };
}

std::vector<Key> latent_attention_keys(ModelConfig& model) {
  return {
      nullable("model.kv_lora_rank", model.kv_lora_rank, kHiddenWidth,
               "The width of [latent attention's](configuration.md#latent-attention) KV latent. "
               "`null`: 4 × `head_dim`."),
      nullable("model.q_lora_rank", model.q_lora_rank, Integer{0, kMaxRowWidth},
               "That of the queries' latent. 0 or `null`: they have none."),
      nullable("model.rope_head_dim", model.rope_head_dim, kHiddenWidth,
               "The further channels of a query and a key that RoPE turns. `null`: half of "
               "`head_dim`."),
      nullable("model.value_head_dim", model.value_head_dim, kWidth,
               "A value's channels. `null`: `head_dim`."),
      nullable("model.rope_interleave", model.rope_interleave, Flag{},
               "Whether RoPE pairs neighbouring channels. `null`: yes."),
      nullable("model.mscale_all_dim", model.mscale_all_dim, Real{"from 0 to 100", 0, 100},
               "m multiplies the scores by (1 + 0.1·m·ln `factor`)² under `rope_scaling`"),
  };
}

std::vector<Key> deltanet_keys(ModelConfig& model) {
  constexpr Integer kHeadSize{1, kMaxDeltaHeadSize};
  return {
      nullable("model.linear_layers", model.linear_layers, kBlockList,
               "Blocks, from 0, that have [Gated DeltaNet](configuration.md#gated-deltanet) in "
               "place of attention. `null`: all but every fourth."),
      nullable("model.linear_key_heads", model.linear_key_heads, kSmallCount,
               "Its query and key heads. `null`: `heads`."),
      nullable("model.linear_value_heads", model.linear_value_heads, kSmallCount,
               "A multiple of those. `null`: as many."),
      nullable("model.linear_key_dim", model.linear_key_dim, kHeadSize,
               "A key head's channels. `null`: `head_dim`."),
      nullable("model.linear_value_dim", model.linear_value_dim, kHeadSize,
               "A value head's. `null`: `head_dim`."),
      nullable("model.linear_conv_size", model.linear_conv_size, Integer{1, 64},
               "The taps of its convolution. `null`: 4."),
  };
}

std::vector<Key> routing_keys(ModelConfig& model) {
  return {
      nullable("model.shared_experts", model.shared_experts, kSmallCount,
               "[Shared experts](experts.md#shared-experts) of width `model.ffn`. `null`: 1."),
      nullable("model.shared_ffn", model.shared_ffn, kWidth,
               "The width of a gated shared expert. `null`: `model.ffn`."),
      nullable("model.expert_groups", model.expert_groups, kSmallCount,
               "Equal [groups](experts.md#routing) of consecutive experts. `null`: 1."),
      nullable("model.groups_per_token", model.groups_per_token, kSmallCount,
               "How many of them a token's experts may lie in. `null`: all."),
      nullable("model.routing_scale", model.routing_scale, kPositive,
               "Multiplies the top-k weights. `null`: the family's."),
      nullable("model.routing_bias_rate", model.routing_bias_rate, Real{"from 0 to 1", 0, 1},
               "How far a step moves each expert's [routing bias](experts.md#the-routing-bias); 0 "
               "holds it still. `null`: 0.001, but 0 with `pretrained`, `freeze` or LoRA."),
  };
}

std::vector<Key> moe_keys(ModelConfig& model) {
  return {
      key("model.experts", model.experts, Integer{0, kSmallCount.max},
          "MoE experts per block. Above 0 for the [MoE families](experts.md), and only for them."),
      key("model.experts_per_token", model.experts_per_token, kSmallCount,
          "Top-k, at most `model.experts`. Dense families ignore it."),
      nullable(
          "model.balance_loss", model.balance_loss, kNotNegative,
          "The [load-balancing loss](experts.md#the-balance-loss) coefficient. `null`: 0.01, but 0 "
          "in a family with a routing bias. Dense families ignore it."),
      nullable("model.normalize_routing", model.normalize_routing, Flag{},
               "Whether top-k weights sum to 1. `null`: yes, but [not for "
               "top-1](experts.md#one-expert-for-each-token)."),
      key("model.dense_layers", model.dense_layers, kBlockList,
          "Blocks, from 0, that have a plain MLP"),
      nullable("model.dense_ffn", model.dense_ffn, kWidth,
               "The MLP width of `dense_layers`; `null`: `model.ffn`"),
      nullable("model.swiglu_alpha", model.swiglu_alpha, kPositive,
               "An expert's gate g becomes g·σ(alpha·g). `null`: the family's."),
      nullable("model.swiglu_limit", model.swiglu_limit, kPositive,
               "Clamps an expert's gates and values. `null`: the family's."),
  };
}

std::vector<Key> freezing_keys(TuningConfig& tuning) {
  return {
      key("model.freeze", tuning.freeze, NamePatterns{},
          "[Patterns](fine-tuning.md#naming-parameters) of the parameters that are not trained"),
      key("model.trainable_tokens", tuning.trainable_tokens, Integers{{0, kMaxRowWidth}},
          "Token ids whose [rows are trained](fine-tuning.md#added-tokens) in a frozen embedding "
          "or head. Added tokens always are."),
  };
}

}  // namespace

std::vector<Key> rope_scaling_keys(RopeScaling& scaling) {
  std::vector<Key> keys{
      required(key("rope_type", scaling.type, Choice<RopeType>{rope_type_names()}, "The method")),
      required(key("factor", scaling.factor, kPositive, "How far the context is stretched"))};
  if (scaling.type == RopeType::linear) return keys;
  keys.push_back(required(key("original_max_position_embeddings", scaling.original_positions,
                              kWidth, "For all but `linear`: the context before")));
  if (scaling.type == RopeType::llama3) {
    keys.push_back(key("low_freq_factor", scaling.low_freq_factor, kPositive, "For `llama3`"));
    keys.push_back(key("high_freq_factor", scaling.high_freq_factor, kPositive, "For `llama3`"));
    return keys;
  }
  keys.push_back(nullable("attention_factor", scaling.attention_factor, kPositive,
                          "For `yarn` and `longrope`"));
  if (scaling.type == RopeType::longrope) {
    keys.push_back(
        required(key("short_factor", scaling.short_factor, Factors{}, "For `longrope`")));
    keys.push_back(required(key("long_factor", scaling.long_factor, Factors{}, "For `longrope`")));
    return keys;
  }
  keys.push_back(key("beta_fast", scaling.beta_fast, kPositive, "For `yarn`"));
  keys.push_back(key("beta_slow", scaling.beta_slow, kPositive, "For `yarn`"));
  keys.push_back(key("truncate", scaling.truncate, Flag{}, "For `yarn`"));
  return keys;
}

std::vector<Key> model_keys(ModelConfig& model) {
  std::vector<Key> keys{
      nullable("model.pretrained", model.pretrained, Path{"a Hugging Face folder or name"},
               "A [Hugging Face folder, or a name on the Hub](hugging-face.md): gives the model's "
               "keys, its tokenizer and initial weights"),
      nullable("model.config", model.config, Path{"a Hugging Face folder, name or config.json"},
               "A folder, Hub name or `config.json`: gives the model's keys, with fresh weights"),
      nullable("model.tokenizer", model.tokenizer, Path{"a Hugging Face folder or name"},
               "A folder or Hub name with the [tokenizer](data.md#tokenizers). `null`: the "
               "pretrained model's, or else the data's."),
      key("model.family", model.family, FamilyType{},
          "The [kind of transformer](configuration.md#families), which decides what other keys the "
          "model has"),
      required(key("model.layers", model.layers, kSmallCount,
                   "Transformer blocks. This key, `hidden` and `heads` may also come from "
                   "`pretrained`, `config` or `checkpoint.from`.")),
      required(key("model.hidden", model.hidden, kHiddenWidth, "The hidden size")),
      required(key("model.heads", model.heads, kSmallCount, "Query heads")),
      key("model.vocab", model.vocab, kWidth,
          "Any size. It [grows](data.md#tokenizers) to the tokenizer's; any other token outside it "
          "is an error."),
      key("model.dropout", model.dropout, kFraction,
          "On the embeddings and the residual branches; never inside attention"),
      key("model.init_std", model.init_std, kNotNegative,
          "Divided by √(2 × layers) for the projections into the residual stream"),
      nullable("model.kv_heads", model.kv_heads, kSmallCount,
               "KV heads, for GQA; divides `model.heads`. `null`: as many."),
      nullable("model.head_dim", model.head_dim, kWidth,
               "Even, for RoPE. `null`: `hidden` / `heads`."),
      nullable("model.ffn", model.ffn, kWidth,
               "The MLP's inner width, or each expert's. `null`: the family's."),
      nullable("model.tie_embeddings", model.tie_embeddings, Flag{},
               "Whether the head shares the embedding. `null`: the family's."),
      nullable("model.norm_eps", model.norm_eps, kPositive,
               "Added to a norm's variance. `null`: the family's."),
      nullable("model.positions", model.positions, kWidth,
               "The longest context; `null`: `data.sequence_length`. RoPE grows to fit a longer "
               "one, and learned positions cannot."),
      nullable("model.logit_soft_cap", model.logit_soft_cap, kSoftCap,
               "c turns a logit z into c·tanh(z / c). 0: none; `null`: the family's."),
      nullable("model.mlp_bias", model.mlp_bias, Flag{}, "Biases in the MLP's projections"),
      nullable("model.pad_token", model.pad_token, Integer{0, kMaxRowWidth},
               "Its embedding lookups get no gradient, as with transformers' `pad_token_id`"),
      nullable("model.end_of_text", model.end_of_text, Integer{0, kMaxRowWidth},
               "The token that [ends a document](data.md#files) where there is no index. An "
               "imported model's is its first `eos_token_id`."),
  };
  for (const auto& more :
       {attention_keys(model), latent_attention_keys(model), deltanet_keys(model), moe_keys(model),
        routing_keys(model), freezing_keys(model.tuning)})
    keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

std::vector<Key> lora_keys(LoraConfig& lora) {
  return {
      key("lora.rank", lora.rank, IntegerOrNull{{1, kMaxParallelSize}},
          "Trains [LoRA](fine-tuning.md) adapters of this rank, and freezes the model"),
      nullable("lora.alpha", lora.alpha, kPositive,
               "An adapter's output is scaled by `alpha` / `rank`. `null`: `rank`."),
      key("lora.rslora", lora.rslora, Flag{}, "Scales by `alpha` / √`rank` instead"),
      key("lora.dropout", lora.dropout, kFraction, "On each adapter's input"),
      key("lora.targets", lora.targets, NamePatterns{{kAllLinear}},
          "The blocks' linear layers that get adapters, [by PEFT's "
          "names](fine-tuning.md#naming-parameters)"),
      key("lora.modules_to_save", lora.modules_to_save, NamePatterns{},
          "What is trained in full beside them, such as `embed_tokens`, `lm_head`, `norm` or "
          "`bias`"),
      key("lora.gate_up_factor", lora.gate_up_factor, Integer{1, 2},
          "Multiplies `rank` and `alpha` for the [experts' target](fine-tuning.md#experts) "
          "`gate_up_proj`"),
      choice("lora.base", lora.base, {"full", "nf4"},
             "`nf4`: [QLoRA](fine-tuning.md#qlora), with the blocks' frozen matrices in 4 bits"),
      nullable("lora.from", lora.from, Path{"a PEFT adapter's folder or name"},
               "A [PEFT adapter](fine-tuning.md#pefts-files) to start from, as a folder or Hub "
               "name. It gives this section's other keys, but for `base`."),
  };
}

}  // namespace braid
