#include "runtime/model/qk_norm.h"

namespace braid {
namespace {

// contiguous() would not copy a single token's heads, and the norm keeps its input.
at::Tensor dense_copy(const at::Tensor& part) { return part.clone(at::MemoryFormat::Contiguous); }

}  // namespace

std::vector<at::Tensor> QkNorm::parts_of(const at::Tensor& packed) const {
  return packed.unflatten(-1, {-1, heads_.size})
      .split_with_sizes({heads_.queries, heads_.keys, heads_.keys}, -2);
}

void QkNorm::forward(const at::Tensor& packed, Saved& saved) const {
  const std::vector<at::Tensor> parts = parts_of(packed);
  for (size_t i = 0; i < norms_.size(); ++i) {
    parts[i].copy_(norms_.at(i).forward(dense_copy(parts[i]), saved.at(i)));
  }
}

void QkNorm::backward(const at::Tensor& packed_gradient, const Saved& saved) const {
  const std::vector<at::Tensor> parts = parts_of(packed_gradient);
  for (size_t i = 0; i < norms_.size(); ++i) {
    parts[i].copy_(norms_.at(i).backward(dense_copy(parts[i]), {}, saved.at(i)));
  }
}

}  // namespace braid
