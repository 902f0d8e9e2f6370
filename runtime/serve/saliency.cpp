#include "runtime/serve/saliency.h"

#include <ATen/ops/ones.h>

#include "runtime/serve/recorded_module.h"

namespace braid {

Saliency measure_saliency(Decoder& decoder, const std::vector<int64_t>& tokens) {
  RecordedModule logprob([&](const NamedTensors& inputs) {
    return decoder.next_logits(inputs.at("hidden")).log_softmax(0, at::kDouble)[tokens.back()];
  });
  // The hidden states are token plus position embeddings, so all three have the same gradient.
  const Decoder::Embedded embedded = decoder.embed(std::span(tokens).first(tokens.size() - 1));
  const RecordedModule::Call call =
      logprob.call({{"hidden", embedded.hidden_states}}, {.gradients = true});
  const at::Tensor gradient = logprob.backward(call.id, at::ones({})).at("hidden");
  const at::Tensor effects = gradient.mul(embedded.tokens.to(gradient)).sum(-1);
  if (!effects.isfinite().all().item<bool>())
    throw std::runtime_error("the model's gradients are not finite");
  Saliency saliency{tokens, call.output.item<float>(), std::vector<float>(tokens.size())};
  std::copy_n(effects.const_data_ptr<float>(), effects.numel(), saliency.effects.begin());
  return saliency;
}

}  // namespace braid
