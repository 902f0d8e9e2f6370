#include "runtime/serve/generation.h"

#include <ATen/ops/tensor.h>

#include <cmath>

#include "utils/hash.h"

namespace braid {
namespace {

// With the seed alone, prompts of one length would tend to go on with the same tokens.
Sampling sampling_for(const TokenIds& prompt, Sampling sampling, uint64_t seed) {
  sampling.seed = seed;
  for (const int64_t token : prompt) sampling.seed = random_bits(sampling.seed, token);
  return sampling;
}

// `logits` has a row for each of `tokens`: the one before it.
std::vector<TokenScore> score_tokens(const at::Tensor& logits, const TokenIds& tokens,
                                     int64_t listed) {
  listed = std::min(listed, logits.size(1));
  const at::Tensor all = logits.log_softmax(1);
  const at::Tensor own =
      all.gather(1, at::tensor(tokens, at::kLong).to(all.device()).unsqueeze(1)).cpu();
  const auto [values, ids] = all.topk(listed);
  const at::Tensor top_values = values.cpu();
  const at::Tensor top_ids = ids.cpu();
  const auto own_at = own.accessor<float, 2>();
  const auto value_at = top_values.accessor<float, 2>();
  const auto id_at = top_ids.accessor<int64_t, 2>();
  std::vector<TokenScore> scores(tokens.size());
  for (int64_t row = 0; row < std::ssize(scores); ++row) {
    scores[row].own = own_at[row][0];
    if (!std::isfinite(scores[row].own))
      throw std::runtime_error("the model's logits are not finite");
    for (int64_t i = 0; i < listed; ++i)
      scores[row].likeliest.emplace_back(id_at[row][i], value_at[row][i]);
  }
  return scores;
}

}  // namespace

Generation::Generation(const Decoder& decoder, const TokenSpeller& speller, TokenIds prompt,
                       std::shared_ptr<const CompletionOptions> options, uint64_t seed)
    : decoder_(&decoder),
      speller_(&speller),
      options_(std::move(options)),
      sampling_(sampling_for(prompt, options_->sampling, seed)),
      full_length_(std::min(std::ssize(prompt) + options_->max_tokens, decoder.context())),
      completion_{.prompt_length = prompt.size()} {
  completion_.tokens = std::move(prompt);
}

int64_t Generation::unread() const {
  const int64_t length = std::ssize(completion_.tokens);
  if (completion_.has_stopped()) return 0;
  if (length < full_length_) return length - cached_;
  return scores_prompt() ? length - 1 - cached_ : 0;  // nothing follows the last token
}

Decoder::Piece Generation::piece(int64_t count) {
  if (!cache_.defined()) cache_ = decoder_->new_cache(full_length_);
  const bool draws = cached_ + count == std::ssize(completion_.tokens);
  const int64_t rows = scores_prompt() ? count : static_cast<int64_t>(draws);
  return {cache_, cached_, std::span(completion_.tokens).subspan(cached_, count), rows};
}

void Generation::advance(const Decoder::Piece& piece, const at::Tensor& logits) {
  const TokenIds& tokens = completion_.tokens;
  const int64_t end = cached_ + std::ssize(piece.tokens);
  const bool draws = end == std::ssize(tokens);
  // The token after each row.
  TokenIds next(tokens.begin() + end + 1 - piece.rows, tokens.begin() + end + (draws ? 0 : 1));
  if (draws)
    next.push_back(choose_token(logits[-1].slice(0, 0, speller_->choices()).cpu(), sampling_, end));
  if (options_->logprobs && !next.empty()) {
    std::ranges::move(score_tokens(logits, next, *options_->logprobs),
                      std::back_inserter(completion_.scores));
  }
  cached_ = end;
  if (draws) append(next.back());
}

void Generation::append(int64_t token) {
  completion_.tokens.push_back(token);
  const auto drawn = std::span(completion_.tokens).subspan(completion_.prompt_length);
  if (speller_->ends_text(token)) completion_.stop_length = 1;
  for (const TokenIds& stop : options_->stops) {
    if (stop.size() <= drawn.size() && std::ranges::equal(stop, drawn.last(stop.size())))
      completion_.stop_length = std::max(completion_.stop_length, stop.size());
  }
}

}  // namespace braid
