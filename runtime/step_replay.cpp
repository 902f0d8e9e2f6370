#include "runtime/step_replay.h"

#include <utility>

namespace braid {
namespace {

// Empty if documents are isolated: their number differs from step to step, and sizes a launch.
std::vector<int64_t> kind_of_step(std::span<const Batch> batches, int variant) {
  std::vector<int64_t> kind{variant};
  for (const Batch& batch : batches) {
    const auto& [tokens, labels, positions, sample_positions, sample_ids, step, token_count,
                 cu_seqlens, host_cu_seqlens] = batch;
    if (cu_seqlens.defined()) return {};
    for (const at::Tensor* field :
         {&tokens, &labels, &positions, &sample_positions, &sample_ids, &step, &token_count}) {
      if (!field->defined()) continue;
      kind.push_back(reinterpret_cast<int64_t>(field->const_data_ptr()));
      kind.insert(kind.end(), field->sizes().begin(), field->sizes().end());
    }
  }
  return kind;
}

}  // namespace

at::Tensor StepReplay::run(std::span<const Batch> batches, int variant, const Step& step) {
  if (!recorder_) return step();
  std::vector<int64_t> kind = kind_of_step(batches, variant);
  if (kind.empty() || kind != last_signature_) {
    forget();
    last_signature_ = std::move(kind);
    return step();
  }
  std::optional<std::string> failure;
  try {
    if (actions_.empty()) actions_ = segmenter_.record(*recorder_, [&] { result_ = step(); });
  } catch (const std::exception& error) {
    failure = summary_of(error);
  }
  if (failure) return run_without_graphs(step, *failure);
  for (const std::function<void()>& action : actions_) action();
  ++replays_;
  return result_.clone();
}

// A recording starts no collective, so the other ranks cannot tell. If the step itself is at fault
// it throws again, and then graphs get no blame.
at::Tensor StepReplay::run_without_graphs(const Step& step, const std::string& reason) {
  result_.reset();
  std::exchange(recorder_, nullptr)->forget();
  at::Tensor result = step();
  notify_("the step cannot be captured as CUDA graphs (" + reason + "); falling back to launches");
  return result;
}

void StepReplay::forget() {
  last_signature_.clear();
  if (actions_.empty()) return;
  actions_.clear();
  result_.reset();
  recorder_->forget();
}

}  // namespace braid
