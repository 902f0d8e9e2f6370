#include "runtime/config/keys.h"

#include <algorithm>
#include <limits>

#include "runtime/config/data_entries.h"
#include "runtime/config/key_makers.h"
#include "utils/error.h"

namespace braid {
namespace {

using namespace value_types;  // NOLINT(google-build-using-namespace): the table's vocabulary

constexpr Integer kWidth{1, kWidestRow};
constexpr Integer kHiddenWidth{1, kWidestRow / 4};  // so that the usual ffn is within kWidth
constexpr Integer kSmallCount{1, kLargestAxis};
constexpr Integer kStepCount{1, kMostSteps};
constexpr Integer kStepCountOrZero{0, kStepCount.most};
constexpr Integer kSeed{0, std::numeric_limits<int64_t>::max()};

// Those of a drill of this fault.
std::vector<Key> drill_keys(Drill& drill) {
  std::vector<Key> keys{
      required(key("fault", drill.fault, Choice<Fault>{{kFaultNames.begin(), kFaultNames.end()}})),
      required(key("rank", drill.rank, kStepCountOrZero)), key("step", drill.step, kStepCount)};
  const Fault fault = drill.fault;
  if (fault == Fault::flip)
    keys.push_back(nullable("tensor", drill.tensor, Text{"a parameter's name"}));
  if (fault != Fault::flip && fault != Fault::nan) {
    keys.push_back(choice("phase", drill.phase, {"forward", "backward", "data"}));
  }
  if (fault == Fault::slow) {
    keys.push_back(nullable("ms", drill.ms,
                            Real{"from 0 to 60,000", [](double x) { return x >= 0 && x <= 6e4; }}));
  }
  if (fault == Fault::slow || fault == Fault::nan)
    keys.push_back(nullable("until", drill.until, kStepCount));
  return keys;
}

// An object within `outer`, whose first key decides which others it has.
template <class Value>
Value read_object(const char* outer, const Json& json, std::vector<Key> (*keys_for)(Value&)) {
  Value object;
  const auto read = [&](const Key& entry) {
    const auto value = json.find(entry.name);
    if (value == json.end() ? !entry.required : entry.read(*value)) return;
    throw InputError(outer, ": in ", json_text(json), ", \"", entry.name, "\" must be ",
                     entry.expected);
  };
  read(keys_for(object).front());
  std::vector<std::string> names;
  for (const Key& entry : keys_for(object)) names.push_back(entry.name);
  for (const auto& [name, value] : json.items()) {
    if (std::ranges::count(names, name) > 0) continue;
    throw InputError(outer, ": in ", json_text(json), ", '", name, "' is no key of this ",
                     names.front(), ". Choose from: ", join(names, ", "));
  }
  std::ranges::for_each(keys_for(object), read);
  return object;
}

Json write_object(const std::vector<Key>& keys) {
  Json json;
  for (const Key& entry : keys) json[entry.name] = entry.write();
  return json;
}

struct Scaling {
  static std::string expected() {
    return R"(an object as transformers has it, such as '{"rope_type": "linear", "factor": 2}')";
  }
  static std::optional<RopeScaling> read(Json json) {
    if (!json.is_object()) return {};
    if (json.contains("type")) json.emplace("rope_type", Json(json.at("type")));  // its older name
    json.erase("type");
    return read_object("model.rope_scaling", json, rope_scaling_keys);
  }
  static Json write(RopeScaling scaling) { return write_object(rope_scaling_keys(scaling)); }
};

struct DrillList {
  static std::string expected() {
    return R"(a list of drills, as '[{"fault": "slow", "rank": 1, "step": 5}]')";
  }
  static std::optional<std::vector<Drill>> read(const Json& json) {
    std::vector<Drill> drills;
    for (const Json& item : as_list(json)) {
      if (!item.is_object()) return {};
      drills.push_back(read_object("health.drill", item, drill_keys));
    }
    return drills;
  }
  static Json write(const std::vector<Drill>& drills) {
    Json list = Json::array();
    for (Drill drill : drills) list.push_back(write_object(drill_keys(drill)));
    return list;
  }
};

std::vector<Key> model_keys(ModelConfig& model) {
  return {
      nullable("model.pretrained", model.pretrained, Text{"a Hugging Face folder"}),
      nullable("model.config", model.config, Text{"a Hugging Face folder or config.json"}),
      nullable("model.tokenizer", model.tokenizer, Text{"a Hugging Face folder"}),
      key("model.family", model.family, Choice<Family>{family_names()}),
      required(key("model.layers", model.layers, kSmallCount)),
      required(key("model.hidden", model.hidden, kHiddenWidth)),
      required(key("model.heads", model.heads, kSmallCount)),
      key("model.vocab", model.vocab, kWidth),
      key("model.dropout", model.dropout, kFraction),
      key("model.init_std", model.init_std, kNotNegative),
      nullable("model.kv_heads", model.kv_heads, kSmallCount),
      nullable("model.head_dim", model.head_dim, kWidth),
      nullable("model.ffn", model.ffn, kWidth),
      nullable("model.tie_embeddings", model.tie_embeddings, Flag{}),
      nullable("model.norm_eps", model.norm_eps, kPositive),
      nullable("model.rope_theta", model.rope_theta, kPositive),
      nullable("model.rope_scaling", model.rope_scaling, Scaling{}),
      nullable("model.positions", model.positions, kWidth),
      nullable("model.attention_bias", model.attention_bias, Flag{}),
      nullable("model.mlp_bias", model.mlp_bias, Flag{}),
      nullable("model.pad_token", model.pad_token, Integer{0, kWidestRow}),
      nullable("model.end_of_text", model.end_of_text, Integer{0, kWidestRow}),
      key("model.experts", model.experts, Integer{0, kSmallCount.most}),
      key("model.experts_per_token", model.experts_per_token, kSmallCount),
      key("model.balance_loss", model.balance_loss, kNotNegative),
      nullable("model.normalize_routing", model.normalize_routing, Flag{}),
      key("model.dense_layers", model.dense_layers, Integers{{0, kSmallCount.most}}),
      nullable("model.dense_ffn", model.dense_ffn, kWidth),
  };
}

std::vector<Key> data_keys(DataConfig& data) {
  return {
      required(key("data.train", data.train, TrainingEntries{})),
      key("data.validation", data.validation, ValidationEntries{}),
      key("data.split", data.split, Proportions{}),
      key("data.sequence_length", data.sequence_length, kWidth),
      nullable("data.packing", data.packing, Choice<Packing>{{"stream", "whole"}}),
      key("data.shuffle", data.shuffle, Flag{}),
      nullable("data.isolate_documents", data.isolate_documents, Flag{}),
      key("data.skip_steps", data.skip_steps, Integers{kStepCount}),
  };
}

std::vector<Key> train_keys(TrainConfig& train) {
  return {
      key("train.steps", train.steps, IntegerOrNull{kStepCount}),
      nullable("train.epochs", train.epochs, kPositive),
      required(key("train.global_batch", train.global_batch, kWidth)),
      nullable("train.max_minutes", train.max_minutes, kPositive),
      key("train.micro_batch", train.micro_batch, kWidth),
      key("train.seed", train.seed, kSeed),
      choice("train.device", train.device, {"auto", "cpu", "cuda"}),
      choice("train.precision", train.precision, {"auto", "fp32", "bf16", "fp8"}),
      choice("train.recompute", train.recompute, {"none", "selective", "full"}),
      key("train.deterministic", train.deterministic, Flag{}),
      choice("train.kernels", train.kernels, {"fused", "reference"}),
      key("train.cuda_graphs", train.cuda_graphs, Flag{}),
      nullable("train.hardware", train.hardware, Text{"a hardware profile's name or file"}),
      key("train.eval_every", train.eval_every, kStepCountOrZero),
      key("train.eval_batches", train.eval_batches, kStepCount),
  };
}

}  // namespace

std::vector<Key> rope_scaling_keys(RopeScaling& scaling) {
  std::vector<Key> keys{required(choice("rope_type", scaling.type, {"linear", "llama3", "yarn"})),
                        required(key("factor", scaling.factor, kPositive))};
  if (scaling.type == RopeType::linear) return keys;
  keys.push_back(
      required(key("original_max_position_embeddings", scaling.original_positions, kWidth)));
  if (scaling.type == RopeType::llama3) {
    keys.push_back(key("low_freq_factor", scaling.low_freq_factor, kPositive));
    keys.push_back(key("high_freq_factor", scaling.high_freq_factor, kPositive));
    return keys;
  }
  keys.push_back(key("beta_fast", scaling.beta_fast, kPositive));
  keys.push_back(key("beta_slow", scaling.beta_slow, kPositive));
  keys.push_back(nullable("attention_factor", scaling.attention_factor, kPositive));
  keys.push_back(key("truncate", scaling.truncate, Flag{}));
  return keys;
}

std::vector<Key> keys_of(Config& config) {
  auto& [output, model, data, train, optimizer, parallel, islands, checkpoint, health, monitor,
         notices, layout_choice] = config;
  std::vector<Key> keys{
      key("output", output, Text{"a path"}),

      choice("optimizer.name", optimizer.name, {"adamw"}),
      key("optimizer.lr", optimizer.lr, kNotNegative),
      key("optimizer.min_lr", optimizer.min_lr, kNotNegative),
      key("optimizer.betas", optimizer.betas, Betas{}),
      key("optimizer.eps", optimizer.eps, kPositive),
      key("optimizer.weight_decay", optimizer.weight_decay, kNotNegative),
      key("optimizer.clip_grad_norm", optimizer.clip_grad_norm, kNotNegative),
      choice("optimizer.schedule", optimizer.schedule, {"cosine", "constant", "linear", "wsd"}),
      key("optimizer.warmup_steps", optimizer.warmup_steps, kStepCountOrZero),
      nullable("optimizer.decay_steps", optimizer.decay_steps, kStepCountOrZero),
      key("optimizer.distributed", optimizer.distributed, Flag{}),
      key("optimizer.shard_weights", optimizer.shard_weights, Flag{}),

      key("parallel.tensor", parallel.tensor, kSmallCount),
      key("parallel.pipeline", parallel.pipeline, kSmallCount),
      key("parallel.context", parallel.context, kSmallCount),
      key("parallel.expert", parallel.expert, kSmallCount),
      key("parallel.sequence", parallel.sequence, Flag{}),
      choice("parallel.schedule", parallel.schedule,
             {"gpipe", "1f1b", "interleaved", "zero-bubble"}),
      key("parallel.chunks", parallel.chunks, Integer{1, 256}),
      key("parallel.overlap", parallel.overlap, Flag{}),
      key("parallel.bucket_mib", parallel.bucket_mib, kNotNegative),
      key("parallel.partition", parallel.partition,
          RuleOrCounts{{{"balanced", "uniform"}}, {0, kSmallCount.most}}),

      key("islands.count", islands.count, kSmallCount),
      key("islands.sync_every", islands.sync_every, kStepCount),
      key("islands.outer_lr", islands.outer_lr, kPositive),
      key("islands.outer_momentum", islands.outer_momentum, kFraction),
      key("islands.start_step", islands.start_step, kStepCountOrZero),
      choice("islands.compression", islands.compression,
             {"none", "float16", "uniform8", "quantile8"}),
      nullable("islands.shares", islands.shares, Shares{}),

      key("checkpoint.every", checkpoint.every, kStepCountOrZero),
      key("checkpoint.every_minutes", checkpoint.every_minutes, kNotNegative),
      key("checkpoint.keep", checkpoint.keep, kStepCountOrZero),
      key("checkpoint.keep_every", checkpoint.keep_every, kStepCountOrZero),
      nullable("checkpoint.from", checkpoint.from, Text{"a checkpoint or run folder"}),
      key("checkpoint.restore", checkpoint.restore,
          Choices<StatePart>{{{"weights", "optimizer", "step", "data"}}}),

      key("health.timeout_s", health.timeout_seconds,
          Real{"of seconds from 1 to 600,000, or 0 for never",
               [](double x) { return x == 0 || (x >= 1 && x <= 6e5); }}),
      key("health.hash_check_every", health.hash_check_every, kStepCountOrZero),
      key("health.straggler.enabled", health.straggler_enabled, Flag{}),
      key("health.drill", health.drills, DrillList{}),

      key("monitor.host", monitor.host, Text{"an address or a name of this machine"}),
      nullable("monitor.port", monitor.port, Integer{0, 65535}),
      key("monitor.log_every", monitor.log_every, kStepCount),
      key("monitor.trace_steps", monitor.trace_steps, Integers{kStepCount}),
  };
  for (const std::vector<Key>& section : {train_keys(train), data_keys(data), model_keys(model)}) {
    keys.insert(keys.begin() + 1, section.begin(), section.end());
  }
  return keys;
}

Json::json_pointer pointer_to(std::string key) {
  std::ranges::replace(key, '.', '/');
  return Json::json_pointer("/" + key);
}

Json config_json(Config config) {
  Json json;
  for (const Key& entry : keys_of(config)) json[pointer_to(entry.name)] = entry.write();
  return json;
}

}  // namespace braid
