#include "kernels/adamw.h"

#include <ATen/ops/pow.h>

#include <cmath>

#include "kernels/operands.h"
#include "kernels/profiler.h"

namespace braid {
namespace {

void reference_adamw(const AdamWBuffers& buffers, const Spans& spans,
                     const AdamWConstants& constants, const AdamWStep& step) {
  const auto correction = [&](double beta) {
    return at::pow(beta, step.number.to(at::kDouble)).neg_().add_(1).to(at::kFloat);
  };
  const at::Tensor step_size = step.learning_rate.div(correction(constants.beta1));
  const at::Tensor second_correction = correction(constants.beta2);
  const at::Tensor kept = step.learning_rate.mul(-constants.weight_decay).add_(1);
  const auto commit = [&](const at::Tensor& old, const at::Tensor& updated) {
    old.copy_(updated.where(step.applies, old));
  };
  for (const Span& span : spans.list()) {
    const auto state = [&](const at::Tensor& flat) {
      return flat.narrow(0, span.state_offset, span.length);
    };
    const at::Tensor weights = buffers.weights.narrow(0, span.offset, span.length);
    const at::Tensor masters = buffers.masters.defined() ? state(buffers.masters) : weights;
    const at::Tensor first = state(buffers.first_moments);
    const at::Tensor second = state(buffers.second_moments);
    const at::Tensor g =
        buffers.gradients.narrow(0, span.offset, span.length).mul(step.gradient_scale);
    commit(first, first.lerp(g, 1 - constants.beta1));
    commit(second, second.lerp(g.square(), 1 - constants.beta2));
    const at::Tensor spread = second.div(second_correction).sqrt_().add_(constants.eps);
    commit(masters,
           (span.decays ? masters.mul(kept) : masters).sub(first.div(spread).mul_(step_size)));
    if (buffers.masters.defined()) weights.copy_(masters);
  }
}

fused::Ema ema_of(double beta) {
  return {static_cast<float>(1 - beta), static_cast<float>(std::log(beta))};
}

}  // namespace

void adamw_update(Kernels kernels, const AdamWBuffers& buffers, const Spans& spans,
                  const AdamWConstants& constants, const AdamWStep& step) {
  const ProfileScope scope(kernels, OpKind::optimizer);
  // Reads the gradient, and reads and writes both moments and the fp32 weight.
  scope.add_bytes(spans.elements() * (28 + (buffers.masters.defined() ? 2 : 0)));
  if (!kernels.is_fused()) return reference_adamw(buffers, spans, constants, step);
  const fused::AdamW kernel{.chunks = spans.chunks(),
                            .weights = elements(buffers.weights),
                            .gradients = pointer<float>(buffers.gradients),
                            .masters = pointer<float>(buffers.masters),
                            .first_moments = pointer<float>(buffers.first_moments),
                            .second_moments = pointer<float>(buffers.second_moments),
                            .learning_rate = pointer<float>(step.learning_rate),
                            .gradient_scale = pointer<float>(step.gradient_scale),
                            .step = pointer<float>(step.number),
                            .applies = pointer<bool>(step.applies),
                            .first = ema_of(constants.beta1),
                            .second = ema_of(constants.beta2),
                            .eps = static_cast<float>(constants.eps),
                            .weight_decay = static_cast<float>(constants.weight_decay)};
  launch(kernels, kernel, {spans.chunk_count(), Spans::kChunkLength}, {buffers.weights});
}

}  // namespace braid
