#pragma once

#include <functional>

#include "kernels/attention/attention.h"

namespace braid {

// Of one rank's micro-batch.
struct KernelSizes {
  int64_t samples;
  int64_t sequence_length;
  int64_t hidden;
  int64_t ffn;
  int64_t vocab;
  GqaHeads heads;

  int64_t tokens() const { return samples * sequence_length; }
};

// One call of an operation, to be timed or to be compared with its reference.
struct KernelCase {
  using Tensors = std::vector<at::Tensor>;

  std::string name;
  std::vector<std::vector<int64_t>> shapes;                      // of its operands
  std::function<Tensors(Kernels, const Tensors& operands)> run;  // may overwrite them
  std::vector<at::ScalarType> last_dtypes;  // of the last operands; others take the test's
  bool is_positive = false;                 // every operand

  Tensors random_operands(const at::TensorOptions& options) const;
};

// A Gated DeltaNet's kernels, with the KV heads as its key heads and the query heads as its value
// heads; and latent attention's RoPE.
std::vector<KernelCase> deltanet_cases(const KernelSizes& sizes, at::Device device);

// Every kernel that a step launches. FP8 casts are included only `with_fp8`, and the FP8 GEMM only
// if the sizes allow it too.
std::vector<KernelCase> kernel_cases(const KernelSizes& sizes, at::Device device, bool with_fp8);

}  // namespace braid
