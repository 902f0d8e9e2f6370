#include "runtime/model/attention.h"

namespace braid {

std::unique_ptr<Attention> Attention::of(const Architecture& model,
                                         const AttentionParameters& parameters,
                                         const RotaryTables& rotary, const LayerContext& context) {
  return std::visit([&](const auto& kind) { return make_attention(model, kind, rotary, context); },
                    parameters);
}

at::Tensor Attention::output_backward(const LoraRowLinear& output, const at::Tensor& gradient,
                                      const Batch& batch, const Saved& saved,
                                      c10::function_ref<at::Tensor()> make_input) {
  LinearSaved projection = saved.output_linear;
  if (!projection.input.defined() && output.needs_input()) projection.input = make_input();
  return output.backward(gradient, batch, projection);
}

}  // namespace braid
