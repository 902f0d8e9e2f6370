#include "runtime/job/rank_workload.h"

#include <bit>

#include "parallel/pipeline/stage_partition.h"
#include "runtime/model/specs.h"
#include "utils/hash.h"

namespace braid {

std::vector<LayerSpec> layers_of_rank(const Config& config, Topology topology, int rank) {
  const Coordinates place = topology.coordinates(rank);
  const std::vector<LayerSpec> layers = layer_specs(
      config.architecture(), {place.tensor, topology.tensor}, {place.expert, topology.expert});
  const Pipeline pipeline = Pipeline::of(config.parallel, topology.pipeline);
  const std::vector<int64_t> cuts = partition_layers(layers, pipeline, config.parallel.partition);
  std::vector<LayerSpec> own;
  for (int part = place.stage; part < pipeline.virtual_stages(); part += pipeline.stages)
    own.insert(own.end(), layers.begin() + cuts[part], layers.begin() + cuts[part + 1]);
  return own;
}

uint64_t work_signature(const Config& config, Topology topology, int rank) {
  uint64_t signature = 0;
  for (const LayerSpec& layer : layers_of_rank(config, topology, rank)) {
    signature = random_bits(signature, std::bit_cast<uint64_t>(layer.flops_per_token));
    for (const Placement& placement : layer.parameters)
      signature = random_bits(signature, product(placement.local_shape()));
  }
  return signature;
}

}  // namespace braid
