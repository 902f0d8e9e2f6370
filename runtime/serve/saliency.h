#pragma once

#include "runtime/inference/decoder.h"

namespace braid {

struct Saliency {
  std::vector<int64_t> tokens;
  float logprob;  // of the last token, after the others

  // Per token: the dot product of its embedding with logprob's gradient. 0 for the last token.
  std::vector<float> effects;
};

// Gradient-times-input attribution of the last token. `tokens` has at least two.
Saliency measure_saliency(Decoder& decoder, const std::vector<int64_t>& tokens);

}  // namespace braid
