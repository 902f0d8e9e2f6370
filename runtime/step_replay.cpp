#include "runtime/step_replay.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace braid {
namespace {

// They share one memory pool, but each graph has memory of its own too.
constexpr size_t kMaxRecordings = 8;

// FlashAttention's blocks have this many queries, so a lower bound would save nothing.
constexpr uint64_t kMinRoundedLength = 128;

// Empty for varlen batches on a CPU, whose attention reads cu_seqlens on the host, and for packed
// pairs, whose shapes hardly ever repeat.
std::vector<int64_t> step_signature(std::span<const Batch> batches, int variant) {
  std::vector<int64_t> signature{variant};
  for (const Batch& batch : batches) {
    const auto& [tokens, labels, positions, sample_positions, sample_ids, step, token_count,
                 cu_seqlens, host_cu_seqlens, max_seqlen, max_labels, pairs] = batch;
    if (pairs || (cu_seqlens.defined() && !cu_seqlens.is_cuda())) return {};
    if (cu_seqlens.defined())
      signature.push_back(reinterpret_cast<int64_t>(cu_seqlens.const_data_ptr()));
    for (const at::Tensor* field :
         {&tokens, &labels, &positions, &sample_positions, &sample_ids, &step, &token_count}) {
      if (!field->defined()) continue;
      signature.push_back(reinterpret_cast<int64_t>(field->const_data_ptr()));
      signature.insert(signature.end(), field->sizes().begin(), field->sizes().end());
    }
  }
  return signature;
}

// One for the whole step. It changes no result.
int64_t rounded_max_seqlen(std::span<const Batch> batches) {
  uint64_t longest = kMinRoundedLength;
  for (const Batch& batch : batches) {
    if (batch.max_seqlen == 0) return 0;
    longest = std::max<uint64_t>(longest, batch.max_seqlen);
  }
  return static_cast<int64_t>(std::bit_ceil(longest));
}

}  // namespace

at::Tensor StepReplay::run(std::span<const Batch> batches, int variant, const Step& step) {
  if (!recorder_) return step(batches);
  std::vector<int64_t> signature = step_signature(batches, variant);
  if (signature.empty() || signature != last_signature_) {
    forget();
    last_signature_ = std::move(signature);
    return step(batches);
  }
  const Recording* recording = nullptr;
  std::string failure;
  try {
    recording = &recording_for(batches, step);
  } catch (const std::exception& error) {
    failure = summary_of(error);
  }
  if (recording == nullptr) return run_without_graphs(batches, step, failure);
  for (const std::function<void()>& action : recording->actions) action();
  ++replays_;
  return recording->result.clone();
}

const StepReplay::Recording& StepReplay::recording_for(std::span<const Batch> batches,
                                                       const Step& step) {
  std::vector<int64_t> sizes{rounded_max_seqlen(batches)};
  for (const Batch& batch : batches)
    sizes.push_back(batch.cu_seqlens.defined() ? batch.cu_seqlens.numel() : 0);
  if (const auto known = recordings_.find(sizes); known != recordings_.end()) return known->second;
  if (recordings_.size() == kMaxRecordings) free_graphs();
  std::vector<Batch> rounded(batches.begin(), batches.end());
  for (Batch& batch : rounded) batch.max_seqlen = sizes.front();
  Recording recording;
  recording.actions = segmenter_.record(*recorder_, [&] { recording.result = step(rounded); });
  return recordings_[sizes] = std::move(recording);
}

// Capture starts no collective, so one rank can fall back alone. If the step itself is broken it
// throws again here, before the notice blames the graphs.
at::Tensor StepReplay::run_without_graphs(std::span<const Batch> batches, const Step& step,
                                          const std::string& reason) {
  recordings_.clear();
  std::exchange(recorder_, nullptr)->forget();
  at::Tensor result = step(batches);
  notify_("the step cannot be captured as CUDA graphs (" + reason + "); falling back to launches");
  return result;
}

void StepReplay::forget() {
  last_signature_.clear();
  free_graphs();
}

void StepReplay::free_graphs() {
  if (recordings_.empty()) return;
  recordings_.clear();
  recorder_->forget();
}

}  // namespace braid
