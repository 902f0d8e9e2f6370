#include "runtime/verify/trial_size.h"

#include <algorithm>

#include "parallel/pipeline/pipeline.h"
#include "runtime/model/specs.h"

namespace braid {
namespace {

constexpr int64_t kMinMicroBatches = 4;
constexpr int64_t kMinHalvedSize = 64;

// Roughly, for one fp32 process with a micro-batch of one sample.
double bytes_needed(const Config& config) {
  constexpr double kFloatsPerParameter = 6;  // four to train it, and two gradients to compare
  constexpr double kSquaresInAttention = 4;  // float attention is not fused on a GPU
  const Architecture model = config.architecture();
  const GqaHeads heads = model.attention_heads();
  const int64_t attention =
      std::max((heads.size + heads.value_size) * (heads.queries + heads.keys),
               model.linear_layers.empty() ? 0 : 2 * model.deltanet.heads.qkv_width());
  const int64_t saved =
      model.layers *
      (4 * model.hidden + attention +
       3 * std::max(model.dense_ffn, model.routing.top_k * model.ffn + model.shared_ffn));
  const double per_token =
      static_cast<double>(saved + model.vocab) +
      kSquaresInAttention *
          static_cast<double>(model.heads * std::min(model.sequence_length, kReferenceQueryBlock));
  return sizeof(float) * (kFloatsPerParameter * static_cast<double>(parameter_count(model)) +
                          per_token * static_cast<double>(config.tokens_per_sample()));
}

int64_t halved(int64_t size, int64_t multiple) {
  return size / 2 < kMinHalvedSize ? size : std::min(round_up(size / 2, multiple), size);
}

// The heads stay, since how they are split is part of the layout.
Config narrower(Config config, Topology topology) {
  config.model.ffn = halved(config.architecture().ffn, topology.tensor);
  if (config.model.dense_ffn)
    config.model.dense_ffn = halved(*config.model.dense_ffn, topology.tensor);
  config.model.hidden = halved(config.model.hidden, topology.tensor);
  return config;
}

Config with_shorter_samples(Config config, Topology topology) {
  if (config.train.loss.takes_pairs()) return config;  // none may be left
  const int64_t pieces = topology.context > 1 ? 2 * topology.context : 1;
  config.data.sequence_length = halved(config.data.sequence_length, pieces * topology.tensor);
  config.data.packing = Packing::stream;  // whole documents may no longer fit
  return config;
}

}  // namespace

Config shrink_for_trial(Config config, Topology topology, int64_t bytes) {
  const int64_t micro_batches = std::max(int64_t{2} * topology.pipeline, kMinMicroBatches);
  config.train.batch_schedule.clear();
  config.train.global_batch = std::min(
      config.train.global_batch, micro_batches * config.train.micro_batch * topology.replicas());
  const auto fits = [&] { return bytes_needed(config) <= static_cast<double>(bytes); };
  const int layers = std::max(Pipeline::of(config.parallel, topology.pipeline).virtual_stages(), 2);
  Architecture shallow = config.architecture();
  shallow.layers = std::min<int64_t>(layers, shallow.layers);
  if (!fits() && layers < config.model.layers && trained_parameter_count(shallow) > 0) {
    // The last block that is left has experts and full attention, if the model has.
    if (!shallow.linear_layers.empty() && std::ssize(shallow.linear_layers) < config.model.layers) {
      std::erase_if(shallow.linear_layers, [&](int64_t block) { return block >= layers - 1; });
      config.model.linear_layers = shallow.linear_layers;
    }
    config.model.layers = layers;
    std::erase_if(config.model.dense_layers, [&](int64_t block) { return block >= layers - 1; });
    for (auto* const list :
         {&config.model.sliding_layers, &config.model.nope_layers, &config.model.linear_layers}) {
      if (*list) std::erase_if(**list, [&](int64_t block) { return block >= layers; });
    }
    if (topology.pipeline > 1) config.parallel.partition = StagePartition::uniform;
  }
  while (!fits()) {
    Config smaller = std::ranges::min(
        {narrower(config, topology), with_shorter_samples(config, topology)}, {}, bytes_needed);
    if (bytes_needed(smaller) == bytes_needed(config)) {
      throw InputError("one process would need about ",
                       bytes_text(static_cast<int64_t>(bytes_needed(config))),
                       " for even the smallest form of this model, and can count on ",
                       bytes_text(bytes), ". Verify with a lower model.vocab or model.heads");
    }
    config = std::move(smaller);
  }
  return config;
}

Config single_process_config(Config config) {
  config.parallel = {};
  config.islands = {};
  config.optimizer.shard_weights = false;
  config.optimizer.shard_group.reset();
  config.train.recompute = Recompute::none;
  config.train.micro_batch = 1;
  return config;
}

}  // namespace braid
