#include "runtime/data/samples.h"

#include <bit>
#include <cmath>
#include <utility>

#include "utils/hash.h"

namespace braid {
namespace {

constexpr int kFeistelRounds = 6;

InputError too_short(const Corpus& corpus, const DataConfig& config, const Samples& part,
                     std::string_view purpose, std::string_view other_mend) {
  return InputError(
      "data.train: ", corpus.description(), " is too short. Of its ",
      counted(corpus.size(), "token"), ", data.split (", config.split.text(), ") leaves ",
      with_commas(part.token_count()), " for ", purpose,
      ", and one sample takes data.sequence_length + 1 = ", with_commas(config.sequence_length + 1),
      ". Give more text or a shorter data.sequence_length", other_mend);
}

}  // namespace

int64_t permuted(int64_t index, int64_t count, uint64_t key) {
  // A Feistel network permutes the next power of 4; what lands outside is sent through again.
  const auto half_bits = (std::bit_width(static_cast<uint64_t>(count)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    uint64_t left = static_cast<uint64_t>(index) >> half_bits;
    uint64_t right = static_cast<uint64_t>(index) & mask;
    for (int round = 0; round < kFeistelRounds; ++round) {
      left = std::exchange(right, left ^ (random_bits(random_bits(key, round), right) & mask));
    }
    index = static_cast<int64_t>(left << half_bits | right);
  } while (index >= count);
  return index;
}

Samples::Samples(const Corpus& corpus, Interval tokens, int64_t sequence_length,
                 std::optional<uint64_t> shuffle_key)
    : corpus_(&corpus),
      tokens_(tokens),
      sequence_length_(sequence_length),
      shuffle_key_(shuffle_key) {}

void Samples::read(int64_t sample, std::span<int64_t> tokens, std::span<int64_t> labels) const {
  const int64_t windows = per_epoch();
  if (windows == 0) throw std::invalid_argument("the range is too short for one sample");
  const int64_t epoch = sample / windows;
  const int64_t place = sample % windows;
  const int64_t window =
      shuffle_key_ ? permuted(place, windows, random_bits(*shuffle_key_, epoch)) : place;
  const int64_t start = tokens_.begin + window * sequence_length_;
  corpus_->read(start, tokens);
  corpus_->read(start + 1, labels);
}

SplitSamples split_corpus(const Corpus& corpus, const DataConfig& config, uint64_t seed) {
  const auto [training, validation, unread] = config.split.parts;
  const double whole = training + validation + unread;
  const auto boundary = [&](double share) {
    return static_cast<int64_t>(std::llrint(share / whole * static_cast<double>(corpus.size())));
  };
  const int64_t training_end = boundary(training);
  SplitSamples split{{corpus,
                      {0, training_end},
                      config.sequence_length,
                      config.shuffle ? std::optional(named_key(seed, "samples")) : std::nullopt}};
  if (split.training.per_epoch() == 0)
    throw too_short(corpus, config, split.training, "training", "");
  if (!config.split.has_validation()) return split;

  split.validation.emplace(corpus, Interval{training_end, boundary(training + validation)},
                           config.sequence_length, std::nullopt);
  if (split.validation->per_epoch() == 0) {
    throw too_short(corpus, config, *split.validation, "validation",
                    ", or a larger share, or none with data.split=100,0");
  }
  return split;
}

}  // namespace braid
