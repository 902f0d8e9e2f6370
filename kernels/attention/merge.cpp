#include "kernels/attention/merge.h"

#include <ATen/ops/logaddexp.h>

#include "kernels/operands.h"
#include "kernels/profiler.h"

namespace braid {
namespace {

fused::TokenFloats token_floats(const at::Tensor& tensor) {
  return {tensor.data_ptr<float>(), tensor.stride(0), tensor.stride(1), tensor.stride(2)};
}

}  // namespace

void merge_attention(Kernels kernels, const at::Tensor& output, const at::Tensor& log_sum_exp,
                     const AttentionOutput& further) {
  const ProfileScope scope(kernels, OpKind::attention);
  scope.add_tensors(output, further.output, output);
  const at::Tensor theirs = further.log_sum_exp.transpose(1, 2);
  const int heads = width_of(log_sum_exp);
  if (!kernels.is_fused()) {
    const at::Tensor share = theirs.sub(log_sum_exp).sigmoid_().unsqueeze(-1);
    const at::Tensor by_head = output.unflatten(2, {heads, -1});
    by_head.lerp_(further.output.to(at::kFloat).reshape(by_head.sizes()), share);
    log_sum_exp.copy_(at::logaddexp(log_sum_exp, theirs));
    return;
  }
  require(output.stride(2) == 1 && output.stride(1) == output.size(2) &&
              output.storage_offset() % output.size(2) == 0,
          "a merged output must be whole tokens of a contiguous tensor");
  const at::Tensor dense = further.output.contiguous();
  const fused::MergeAttention kernel{
      token_floats(output),    token_floats(log_sum_exp),        elements(dense),
      token_floats(theirs),    static_cast<int>(output.size(1)), heads,
      width_of(output) / heads};
  launch(kernels, kernel, {.rows = rows_of(dense), .width = width_of(dense), .group = kernel.size},
         {dense});
}

}  // namespace braid
