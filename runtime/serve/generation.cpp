#include "runtime/serve/generation.h"

#include <ATen/ops/tensor.h>

#include <cmath>

namespace braid {
namespace {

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

void Completion::append(Completion later) {
  text += later.text;
  tokens.insert(tokens.end(), later.tokens.begin(), later.tokens.end());
  drawn += later.drawn;
  std::ranges::move(later.scores, std::back_inserter(scores));
  offsets.insert(offsets.end(), later.offsets.begin(), later.offsets.end());
  ending = later.ending;
}

Generation::Generation(const Decoder& decoder, const Codec& codec, TokenIds prompt,
                       std::shared_ptr<const CompletionOptions> options, uint64_t seed)
    : decoder_(&decoder),
      choices_(codec.choices()),
      options_(std::move(options)),
      sampling_(options_->sampling.with_seed(seed, prompt)),
      full_length_(std::min(std::ssize(prompt) + options_->max_tokens, decoder.context())),
      tokens_(std::move(prompt)),
      unstopped_(codec.table(), std::span(tokens_).first(
                                    options_->echo || options_->is_answer ? 0 : tokens_.size())),
      text_(echo_prompt(), options_->stops) {}

// Returns the detokenizer as it is after that, with no whole character in which a stop could be
// found.
Detokenizer Generation::echo_prompt() {
  if (!options_->echo) return unstopped_;
  for (const int64_t token : tokens_) untaken_.text += show(token);
  if (!unstopped_.tentative_text().empty()) untaken_.text += unstopped_.finish();
  return unstopped_;
}

// Returns its text, without regard to stops.
std::string Generation::show(int64_t token) {
  std::string text = unstopped_.add(token);
  untaken_.tokens.push_back(token);
  if (options_->logprobs) untaken_.offsets.push_back(unstopped_.last_offset());
  return text;
}

int64_t Generation::unread() const {
  const int64_t length = std::ssize(tokens_);
  if (text_.has_stopped()) return 0;
  if (length < full_length_) return length - cached_;
  return scores_prompt() ? length - 1 - cached_ : 0;  // nothing follows the last token
}

Decoder::Piece Generation::piece(int64_t count) {
  cache_ = decoder_->grown_cache(cache_, std::ssize(tokens_), full_length_);
  const bool draws = cached_ + count == std::ssize(tokens_);
  const int64_t rows = scores_prompt() ? count : static_cast<int64_t>(draws);
  return {cache_, cached_, std::span(tokens_).subspan(cached_, count), rows};
}

void Generation::advance(const Decoder::Piece& piece, const at::Tensor& logits) {
  const int64_t end = cached_ + std::ssize(piece.tokens);
  const bool draws = end == std::ssize(tokens_);
  // The token after each row.
  TokenIds next(tokens_.begin() + end + 1 - piece.rows, tokens_.begin() + end + (draws ? 0 : 1));
  if (draws) next.push_back(choose_token(logits[-1].slice(0, 0, choices_).cpu(), sampling_, end));
  if (options_->logprobs && !next.empty()) {
    std::ranges::move(score_tokens(logits, next, *options_->logprobs),
                      std::back_inserter(untaken_.scores));
  }
  cached_ = end;
  if (!draws) return;
  tokens_.push_back(next.back());
  show(next.back());
  untaken_.text += text_.add(next.back());
  ++untaken_.drawn;
}

Completion Generation::take_completion() {
  if (unread() == 0) {
    untaken_.text += text_.finish();
    untaken_.ending = text_.has_stopped() ? Completion::Ending::stop : Completion::Ending::length;
  }
  return std::exchange(untaken_, {});
}

}  // namespace braid
