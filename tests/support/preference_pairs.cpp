#include "tests/support/preference_pairs.h"

#include <cmath>

#include "utils/json_text.h"

namespace braid::test {

PreferencePairs::PreferencePairs(int64_t count, int64_t vocab, int64_t sequence_length,
                                 int64_t shortest) {
  std::mt19937 random(1);
  for (int64_t pair = 0; pair < count; ++pair) {
    const Tokens lengths = random_lengths(random, 2, shortest, sequence_length + 1);
    const Tokens prompt = random_lengths(
        random, draw(random, 1, std::ranges::min(lengths) - shortest + 1), 0, vocab - 1);
    prompt_lengths_.push_back(std::ssize(prompt));
    for (const int64_t length : lengths)
      sequences_.push_back(
          joined({prompt, random_lengths(random, length - std::ssize(prompt), 0, vocab - 1)}));
  }
  write(vocab);
  data_ = std::make_unique<Datasets>(DataConfig{.train = {{files_.path("pairs")}},
                                                .split = {{1, 0, 0}},
                                                .sequence_length = sequence_length,
                                                .takes_pairs = true},
                                     VocabInfo{vocab});
  std::normal_distribution noise;
  for (int64_t pair = 0; pair < count; ++pair) {
    const auto near_uniform = [&](const Tokens& sequence) {
      return noise(random) -
             std::log(vocab) * static_cast<double>(std::ssize(sequence) - prompt_length(pair));
    };
    reference_.add(ReferenceLogProbs::key_of(order().at(pair)),
                   {near_uniform(sequences_[2 * pair]), near_uniform(sequences_[2 * pair + 1])});
  }
}

void PreferencePairs::write(int64_t vocab) const {
  std::string mask;
  for (int64_t i = 0; i < std::ssize(sequences_); ++i)
    mask += std::string(prompt_length(i / 2), 0) +
            std::string(sequences_[i].size() - prompt_length(i / 2), 1);
  files_.pair("pairs", sequences_);
  files_.file("pairs.mask", mask);
  files_.file("pairs.meta.json",
              json_text({{"format", "braid-data"},
                         {"version", 2},
                         {"pairs", true},
                         {"mask", true},
                         {"documents", sequences_.size()},
                         {"tokens", mask.size()},
                         {"least_vocab", vocab},
                         {"tokenizer", {{"name", ""}, {"digest", ""}, {"size", vocab}}}}));
}

}  // namespace braid::test
