#include "parallel/tensor/tensor_overlap.h"

#include <ATen/Context.h>

#include "utils/device_event.h"
#include "utils/upload.h"

namespace braid {
namespace {

// The ranks must make equally many calls, so these are not fitted to the time that one takes.
constexpr int kOverlapRounds = 3;
constexpr int kCallsOfARound = 2;

// A smaller lead may be noise.
constexpr float kMinOverlapLead = 0.02F;

}  // namespace

std::unique_ptr<TensorOverlap> TensorOverlap::of(const Mesh& mesh, std::optional<bool> choice,
                                                 bool sequence_parallel) {
  const bool may_race = mesh.device().is_cuda() && !at::globalContext().deterministicAlgorithms();
  if (mesh.tensor().size() == 1 || !choice.value_or(may_race)) return nullptr;
  if (sequence_parallel) mesh.connect_all_pairs(Axis::tensor);
  return std::make_unique<TensorOverlap>(mesh, /*races=*/!choice.has_value());
}

bool TensorOverlap::pipelines(const std::vector<int64_t>& shapes,
                              c10::function_ref<void(bool)> run) {
  if (!races_) return true;
  if (const auto known = decided_.find(shapes); known != decided_.end()) return known->second;
  for (const bool pipelined : {false, true}) run(pipelined);  // tunes their GEMMs
  std::vector<float> seconds(2, INFINITY);
  for (int turn = 0; turn < 2 * kOverlapRounds; ++turn) {
    const DeviceEvent begin(mesh_.device());
    for (int call = 0; call < kCallsOfARound; ++call) run(turn % 2 == 1);
    const auto took = static_cast<float>(DeviceEvent(mesh_.device()).seconds_since(begin));
    seconds[turn % 2] = std::min(seconds[turn % 2], took);
  }
  const at::Tensor slowest = upload(seconds, mesh_.device());
  mesh_.tensor().all_max(slowest).wait();
  const at::Tensor agreed = slowest.cpu();
  return decided_[shapes] =
             agreed[1].item<float>() < agreed[0].item<float>() * (1 - kMinOverlapLead);
}

}  // namespace braid
