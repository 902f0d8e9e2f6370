#include "runtime/sources/average.h"

#include "runtime/model/specs.h"
#include "runtime/sources/derived_weights.h"

namespace braid {
namespace {

// Bounds the temporaries.
constexpr int64_t kElementsAveraged = 1 << 22;

void read_mean(const std::vector<WeightsReader>& readers, const std::string& parameter,
               const TensorSlice& target) {
  const Interval rows = target.box.sides.front();
  if (rows.empty()) return;
  const int64_t most = divide_up(kElementsAveraged, target.box.volume() / rows.size());
  Box box = target.box;
  for (int64_t row = rows.begin; row < rows.end; row += most) {
    box.sides.front() = rows.intersect({row, row + most});
    const at::Tensor sum = readers.front().floats(parameter, box).to(at::kDouble);
    for (size_t i = 1; i < readers.size(); ++i) sum.add_(readers[i].floats(parameter, box));
    target.part(box).values.copy_(sum.div_(std::ssize(readers)));
  }
}

}  // namespace

CheckpointAverage::CheckpointAverage(const ModelSource& run, int64_t count,
                                     const std::function<SavedModel(const SavedModel&)>& prepare) {
  if (run.kind != ModelSource::Kind::run)
    throw InputError("--average takes a run, but '", run.folders.front(), "' is a single model");
  if (count > std::ssize(run.folders)) {
    throw InputError("--average is ", count, ", but the run has ",
                     counted(std::ssize(run.folders), "checkpoint"),
                     ". checkpoint.every and checkpoint.keep set how many it saves and keeps");
  }
  for (int64_t i = 0; i < count; ++i) leases_.push_back(CheckpointLease::to_read(run.folders[i]));
  std::vector<WeightsReader> readers;
  for (int64_t i = count - 1; i >= 0; --i) {
    mean_ = prepare(run.open(run.folders[i]));
    steps_.push_back(std::to_string(mean_.manifest.step));
    readers.emplace_back(mean_.manifest.index);
  }
  const auto shared = std::make_shared<const std::vector<WeightsReader>>(std::move(readers));
  for (const Placement& parameter : logical_state({mean_.model, 1})) {
    derive_weights(mean_, parameter.name, parameter.shape,
                   [shared, name = parameter.name](const TensorSlice& target) {
                     read_mean(*shared, name, target);
                   });
  }
}

}  // namespace braid
