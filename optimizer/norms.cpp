#include "optimizer/norms.h"

namespace braid {
namespace {

at::Tensor global_norm(const Mesh& mesh, Kernels kernels, const at::Tensor& flat,
                       std::vector<Span> spans) {
  const at::Tensor squares = square_sum(kernels, flat, Spans(std::move(spans), mesh.device()));
  mesh.island().all_reduce(squares).wait();
  return squares.sqrt();
}

}  // namespace

at::Tensor calc_params_l2_norm(const DistributedDataParallel& model, Kernels kernels) {
  return global_norm(model.mesh(), kernels, model.weights(), model.layout().counted_spans());
}

at::Tensor calc_params_l2_norm(const DistributedOptimizer& optimizer, bool force_create_fp32_copy) {
  const at::Tensor& masters = optimizer.buffers().masters;
  if (force_create_fp32_copy || !masters.defined()) {
    return calc_params_l2_norm(optimizer.model(), optimizer.kernels());
  }
  std::vector<Span> spans = optimizer.model().layout().counted_spans();
  for (Span& span : spans) span.offset = span.state_offset;
  return global_norm(optimizer.model().mesh(), optimizer.kernels(), masters, std::move(spans));
}

}  // namespace braid
