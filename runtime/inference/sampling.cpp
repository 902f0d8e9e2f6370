#include "runtime/inference/sampling.h"

#include <ATen/ops/cat.h>

#include <cmath>

#include "utils/hash.h"

namespace braid {
namespace {

// Each token whose odds are above `floor` waits for a random time, at a rate of its odds. The first
// is a fair draw. Unlike a draw along their running sum, it is upset only by a near tie.
int64_t first_to_arrive(std::span<const float> odds, float floor, uint64_t key) {
  int64_t first = 0;
  double soonest = INFINITY;
  for (int64_t token = 0; token < std::ssize(odds); ++token) {
    if (odds[token] <= floor) continue;
    const double uniform = static_cast<double>(random_bits(key, token) >> 11) * 0x1p-53;
    if (uniform >= soonest * odds[token]) continue;  // the logarithm is larger still
    if (const double time = -std::log1p(-uniform) / odds[token]; time < soonest) {
      soonest = time;
      first = token;
    }
  }
  return first;
}

// `own` are the token's odds, and the likeliest's are 1.
bool is_left_out(std::span<const float> odds, float own, const Sampling& sampling) {
  if (own == 1 || (sampling.top_k == 0 && sampling.top_p == 1)) return false;
  int64_t likelier = 0;
  double their_odds = 0;
  double other_odds = 0;
  for (const float value : odds) {
    if (value > own) {
      ++likelier;
      their_odds += value;
    } else {
      other_odds += value;
    }
  }
  return (sampling.top_k > 0 && likelier >= sampling.top_k) ||
         their_odds >= sampling.top_p * (their_odds + other_odds);
}

}  // namespace

Sampling Sampling::with_seed(uint64_t base, std::span<const int64_t> prompt) const {
  Sampling sampling = *this;
  sampling.seed = base;
  for (const int64_t token : prompt) sampling.seed = random_bits(sampling.seed, token);
  return sampling;
}

int64_t choose_token(const at::Tensor& logits, const Sampling& sampling, int64_t place) {
  constexpr double kColdest = 1e-30;  // so that it is no zero as a float
  const auto peak = logits.amax().item<float>();
  if (!std::isfinite(peak)) throw std::runtime_error("the model's logits are not finite");
  if (sampling.temperature < kColdest) return logits.argmax().item<int64_t>();
  const at::Tensor odds = logits.sub(peak).div_(sampling.temperature).exp_();
  const std::span values(odds.const_data_ptr<float>(), odds.numel());
  const uint64_t key = random_bits(named_key(sampling.seed, "sampling"), place);
  // A winner that is left out takes all the less likely ones with it, so nothing need be sorted.
  int64_t token = first_to_arrive(values, 0, key);
  while (is_left_out(values, values[token], sampling))
    token = first_to_arrive(values, values[token], key);
  return token;
}

Continuation::Continuation(Decoder& decoder, std::vector<int64_t> prompt, Sampling sampling,
                           bool keeps_logits)
    : decoder_(decoder),
      tokens_(std::move(prompt)),
      sampling_(sampling),
      keeps_logits_(keeps_logits),
      cache_(decoder.new_cache(decoder.context())),
      unread_(std::min(std::ssize(tokens_), decoder.context())) {}

int64_t Continuation::next(int64_t choices) {
  int64_t fed = unread_;
  if (cached_ + fed > decoder_.context()) {
    cached_ = 0;
    fed = divide_up(decoder_.context(), 2);
  }
  const at::Tensor rows =
      decoder_
          .extend({{cache_, cached_, std::span(tokens_).last(fed), keeps_logits_ ? unread_ : 1}})
          .cpu();
  cached_ += fed;
  if (keeps_logits_) logits_.push_back(rows);
  unread_ = 1;
  return tokens_.emplace_back(
      choose_token(rows[-1].slice(0, 0, choices), sampling_, std::ssize(tokens_)));
}

at::Tensor Continuation::logits() const { return at::cat(logits_); }

}  // namespace braid
