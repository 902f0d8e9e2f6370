#include "runtime/inference/sampling.h"

#include <ATen/ops/cat.h>

#include "utils/hash.h"

namespace braid {

int64_t choose_token(const at::Tensor& logits, const Sampling& sampling, int64_t place) {
  if (!logits.isfinite().all().item<bool>())
    throw std::runtime_error("the model's logits are not finite");
  if (sampling.temperature == 0) return logits.argmax().item<int64_t>();
  const int64_t count =
      sampling.top_k > 0 ? std::min(sampling.top_k, logits.numel()) : logits.numel();
  const auto [likeliest, tokens] = logits.to(at::kDouble).topk(count);
  const at::Tensor sums = likeliest.sub(likeliest[0]).div_(sampling.temperature).exp_().cumsum(0);
  const double share =
      static_cast<double>(random_bits(named_key(sampling.seed, "sampling"), place) >> 11) * 0x1p-53;
  return tokens[sums.lt(sums[-1].mul(share)).sum().item<int64_t>()].item<int64_t>();
}

Continuation::Continuation(Decoder& decoder, std::vector<int64_t> prompt, Sampling sampling,
                           bool keeps_logits)
    : decoder_(decoder),
      tokens_(std::move(prompt)),
      sampling_(sampling),
      keeps_logits_(keeps_logits),
      unread_(std::min(std::ssize(tokens_), decoder.capacity())) {
  decoder.forget();
}

int64_t Continuation::next(int64_t choices) {
  int64_t fed = unread_;
  if (decoder_.length() + fed > decoder_.capacity()) {
    decoder_.forget();
    fed = divide_up(decoder_.capacity(), 2);
  }
  const at::Tensor rows =
      decoder_.extend(std::span(tokens_).last(fed), keeps_logits_ ? unread_ : 1);
  if (keeps_logits_) logits_.push_back(rows);
  unread_ = 1;
  return tokens_.emplace_back(
      choose_token(rows[-1].slice(0, 0, choices), sampling_, std::ssize(tokens_)));
}

at::Tensor Continuation::logits() const { return at::cat(logits_); }

}  // namespace braid
