#pragma once

#include <cstdint>

namespace braid {

enum class LossKind : uint8_t { next_token, dpo };

// As TRL's loss_type.
enum class DpoLossType : uint8_t { sigmoid, ipo, robust };

struct DpoConfig {
  double beta = 0.1;
  DpoLossType loss_type = DpoLossType::sigmoid;
  double label_smoothing = 0;
  double sft_weight = 0;
};

// The keys of the config's `train` section that choose the loss.
struct LossConfig {
  LossKind kind = LossKind::next_token;
  DpoConfig dpo;

  // Whether a sample is a preference pair.
  bool takes_pairs() const { return kind == LossKind::dpo; }
  int64_t sequences_per_sample() const { return takes_pairs() ? 2 : 1; }
};

}  // namespace braid
