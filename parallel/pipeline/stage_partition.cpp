#include "parallel/pipeline/stage_partition.h"

#include "utils/partition.h"

namespace braid {

std::vector<int64_t> partition_stages(const std::vector<LayerSpec>& layers, int64_t stages,
                                      StagePartition kind) {
  if (kind == StagePartition::uniform && layers.size() > 1) {
    std::vector<int64_t> boundaries = partition_uniform(std::ssize(layers) - 2, stages);
    for (int64_t stage = 1; stage < stages; ++stage) ++boundaries[stage];
    boundaries.back() = std::ssize(layers);
    return boundaries;
  }
  std::vector<double> costs;
  costs.reserve(layers.size());
  for (const LayerSpec& layer : layers) costs.push_back(layer.flops_per_token);
  return partition_balanced(costs, stages);
}

}  // namespace braid
