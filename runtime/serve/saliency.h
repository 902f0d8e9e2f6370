#pragma once

#include "runtime/inference/decoder.h"

namespace braid {

struct Saliency {
  std::vector<int64_t> tokens;
  float logprob;  // of the last token, after the others

  // For each token, that log-probability's gradient times the token's embedding. The last token is
  // not read, so its own is 0.
  std::vector<float> effects;
};

// There are at least two tokens.
Saliency measure_saliency(Decoder& decoder, const std::vector<int64_t>& tokens);

}  // namespace braid
