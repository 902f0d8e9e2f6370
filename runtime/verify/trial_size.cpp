#include "runtime/verify/trial_size.h"

#include <algorithm>

#include "parallel/pipeline/pipeline.h"
#include "runtime/model/specs.h"

namespace braid {
namespace {

constexpr int64_t kLeastMicroBatches = 4;

// Of one float process with a micro-batch of one sample, roughly.
double bytes_needed(Architecture model, int64_t layers) {
  constexpr double kFloatsPerParameter =
      6;  // four to train it, and two sets of gradients to compare
  constexpr double kSquaresInAttention = 4;  // float attention is not fused on a GPU
  model.layers = layers;
  const int64_t attention = model.head_dim * 2 * (model.heads + model.kv_heads);
  const int64_t saved = layers * (4 * model.hidden + attention + 3 * model.ffn);
  const double per_token =
      static_cast<double>(saved + model.vocab) +
      kSquaresInAttention * static_cast<double>(model.heads * model.sequence_length);
  return sizeof(float) * (kFloatsPerParameter * static_cast<double>(parameter_count(model)) +
                          per_token * static_cast<double>(model.sequence_length));
}

int64_t layers_that_fit(const Config& config, Topology topology, int64_t bytes) {
  const Architecture model = config.architecture();
  const auto fits = [&](int64_t layers) {
    return bytes_needed(model, layers) <= static_cast<double>(bytes);
  };
  if (fits(model.layers)) return model.layers;
  const int64_t parts = Pipeline::of(config.parallel, topology.pipeline).parts();
  const int64_t least = std::max(topology.pipeline - 2, 1);  // the embedding and head fill two
  for (int64_t layers = std::min(std::max<int64_t>(parts, 2), model.layers); layers >= least;
       --layers) {
    if (fits(layers)) return layers;
  }
  throw InputError("one process would need about ",
                   bytes_text(static_cast<int64_t>(bytes_needed(model, least))), " for even ",
                   counted(least, "layer"), " of this model, and can count on ", bytes_text(bytes),
                   ". Verify with a lower data.sequence_length, model.vocab or model.hidden",
                   least > 1 ? ", or a lower parallel.pipeline" : "");
}

}  // namespace

TrialSize trial_size(const Config& config, Topology topology, int64_t bytes) {
  const int64_t micro_batches = std::max(int64_t{2} * topology.pipeline, kLeastMicroBatches);
  return {layers_that_fit(config, topology, bytes),
          std::min(config.train.global_batch,
                   micro_batches * config.train.micro_batch * topology.data)};
}

Config cut_down(Config config, TrialSize size) {
  if (size.layers != config.model.layers) config.parallel.partition = StagePartition::balanced;
  config.model.layers = size.layers;
  config.train.global_batch = size.global_batch;
  return config;
}

Config alone(Config config) {
  config.parallel = {};
  config.optimizer.shard_weights = false;
  config.train.recompute = Recompute::none;
  config.train.micro_batch = 1;
  return config;
}

}  // namespace braid
