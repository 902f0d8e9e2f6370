#include "runtime/data/reference_log_probs.h"

#include <ATen/ops/empty.h>

#include "utils/hash.h"

namespace braid {

int64_t ReferenceLogProbs::key_of(SampleOrder::Choice pair) {
  const std::vector<Interval> documents = pair.samples->pieces_of(pair.index);
  const auto [file, offset] = pair.samples->corpus().locate(documents.front().begin);
  uint64_t key = named_key(offset, file->fingerprint());
  for (const Interval document : documents) key = random_bits(key, document.size());
  return static_cast<int64_t>(key);
}

ReferenceLogProbs::Tensors ReferenceLogProbs::tensors() const {
  Tensors all{at::empty({std::ssize(values_)}, at::kLong),
              at::empty({std::ssize(values_), 2}, at::kDouble)};
  auto* keys = all.keys.data_ptr<int64_t>();
  auto* log_probs = all.log_probs.data_ptr<double>();
  for (const auto& [key, values] : values_) {
    *keys++ = key;
    log_probs = std::ranges::copy(values, log_probs).out;
  }
  return all;
}

void ReferenceLogProbs::add(const Tensors& tensors) {
  const auto keys = tensors.keys.accessor<int64_t, 1>();
  const auto log_probs = tensors.log_probs.accessor<double, 2>();
  for (int64_t i = 0; i < keys.size(0); ++i) add(keys[i], {log_probs[i][0], log_probs[i][1]});
}

}  // namespace braid
