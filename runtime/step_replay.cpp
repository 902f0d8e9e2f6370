#include "runtime/step_replay.h"

#include <utility>

namespace braid {
namespace {

// Empty for varlen batches: their document count changes each step, and sizes a kernel launch.
std::vector<int64_t> step_signature(std::span<const Batch> batches, int variant) {
  std::vector<int64_t> signature{variant};
  for (const Batch& batch : batches) {
    const auto& [tokens, labels, positions, sample_positions, sample_ids, step, token_count,
                 cu_seqlens, host_cu_seqlens] = batch;
    if (cu_seqlens.defined()) return {};
    for (const at::Tensor* field :
         {&tokens, &labels, &positions, &sample_positions, &sample_ids, &step, &token_count}) {
      if (!field->defined()) continue;
      signature.push_back(reinterpret_cast<int64_t>(field->const_data_ptr()));
      signature.insert(signature.end(), field->sizes().begin(), field->sizes().end());
    }
  }
  return signature;
}

}  // namespace

at::Tensor StepReplay::run(std::span<const Batch> batches, int variant, const Step& step) {
  if (!recorder_) return step();
  std::vector<int64_t> signature = step_signature(batches, variant);
  if (signature.empty() || signature != last_signature_) {
    forget();
    last_signature_ = std::move(signature);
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

// Capture starts no collective, so one rank can fall back alone. If the step itself is broken it
// throws again here, before the notice blames the graphs.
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
