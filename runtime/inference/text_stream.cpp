#include "runtime/inference/text_stream.h"

#include <algorithm>
#include <utility>

namespace braid {
namespace {

// The length of the longest suffix of `held` that is a prefix of a stop.
template <class Sequence>
size_t longest_partial_stop(const Sequence& held, const std::vector<Sequence>& stops) {
  for (size_t length = held.size(); length > 0; --length) {
    const auto starts_so = [&](const Sequence& stop) {
      return stop.size() >= length && std::equal(held.end() - length, held.end(), stop.begin());
    };
    if (std::ranges::any_of(stops, starts_so)) return length;
  }
  return 0;
}

size_t longest_whole_stop(std::span<const int64_t> held, const std::vector<TokenIds>& stops) {
  size_t longest = 0;
  for (const TokenIds& stop : stops) {
    if (stop.size() <= held.size() && std::ranges::equal(stop, held.last(stop.size())))
      longest = std::max(longest, stop.size());
  }
  return longest;
}

}  // namespace

std::string TextStream::add(int64_t token) {
  held_tokens_.push_back(token);
  if (const size_t length = longest_whole_stop(held_tokens_, stops_->tokens); length > 0) {
    held_tokens_.resize(held_tokens_.size() - length);
    std::string rest = finish();
    has_stopped_ = true;
    return rest;
  }
  decode_all_but(longest_partial_stop(held_tokens_, stops_->tokens));
  if (cut_at_text_stop(detokenizer_.tentative_text())) return std::exchange(held_text_, "");
  const size_t length = held_text_.size() - longest_partial_stop(held_text_, stops_->texts);
  std::string settled = held_text_.substr(0, length);
  held_text_.erase(0, length);
  return settled;
}

std::string TextStream::finish() {
  if (has_stopped_) return "";
  decode_all_but(0);
  held_text_ += detokenizer_.finish();
  cut_at_text_stop("");
  return std::exchange(held_text_, "");
}

void TextStream::decode_all_but(size_t count) {
  const auto end = held_tokens_.end() - static_cast<ptrdiff_t>(count);
  for (const int64_t token : std::span(held_tokens_.begin(), end))
    held_text_ += detokenizer_.add(token);
  held_tokens_.erase(held_tokens_.begin(), end);
}

// A stop in the tentative text counts, since no later byte will then come to invalidate it.
bool TextStream::cut_at_text_stop(const std::string& tentative) {
  const std::string text = held_text_ + tentative;
  size_t first = std::string::npos;
  for (const std::string& stop : stops_->texts) first = std::min(first, text.find(stop));
  has_stopped_ = first != std::string::npos;
  if (has_stopped_) held_text_ = text.substr(0, first);
  return has_stopped_;
}

}  // namespace braid
