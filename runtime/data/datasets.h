#pragma once

#include <deque>

#include "runtime/data/sample_order.h"

namespace braid {

struct ValidationSet {
  std::string name;  // empty for the set from data.split
  SampleOrder order;

  // Equal for the same samples in the same order.
  uint64_t fingerprint() const;
};

// A config's training and validation datasets: opened, checked, split and cut into samples. It only
// spot-checks tokens, unless it must find whole documents without an index.
class Datasets {
 public:
  // Throws InputError.
  Datasets(const DataConfig& config, VocabInfo vocab_info);
  Datasets(const Datasets&) = delete;
  Datasets& operator=(const Datasets&) = delete;

  // data.train's, then data.validation's.
  const std::deque<Corpus>& corpora() const { return corpora_; }

  // One source per entry of data.train, unshuffled and from the start.
  const SampleOrder& training() const { return training_; }
  int64_t training_tokens() const { return training_.token_count(); }

  // Equal for equal content.
  uint64_t fingerprint() const;

  const std::vector<ValidationSet>& validation() const { return validation_; }
  const std::vector<std::string>& notices() const { return notices_; }

  // Writes the data-dependent defaults into `config`, where all entries agree.
  void resolve(DataConfig& config) const;

 private:
  void split_training_entries(const DataConfig& config, VocabInfo vocab_info);
  const Samples& cut(const Corpus& corpus, Interval tokens, const DataConfig& config);
  void check_lengths(const SampleOrder& order, const DataConfig& config, bool validates);

  std::deque<Corpus> corpora_;
  std::deque<Samples> samples_;
  SampleOrder training_;
  std::vector<ValidationSet> validation_;
  std::vector<std::string> notices_;
};

}  // namespace braid
