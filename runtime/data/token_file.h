#pragma once

#include "runtime/data/formats.h"

namespace braid {

// The loss's ignore_index.
inline constexpr int64_t kMaskedLabel = -1;

struct VocabInfo {
  int64_t vocab;
  std::optional<int64_t> end_of_text;
};

// One memory-mapped token file, in any format. Reads are thread-safe. Throws InputError.
class TokenFile {
 public:
  // Spot-checks ids against the vocabulary, so that a wrong file fails at startup.
  TokenFile(const std::string& path, std::string_view key, VocabInfo vocab_info,
            std::optional<BareFormat> format = {});

  const MappedData& data() const { return data_; }
  int64_t size() const { return size_; }

  // A hash of the sizes and content: all of a small file, and a sample of a large one.
  const std::string& fingerprint() const { return fingerprint_; }

  // Whether the file has document boundaries inside it.
  bool marks_documents() const { return data_.index || ends_document_ || begins_document_; }

  // Starts readahead, without waiting.
  void request(Interval range) const;

  // Fills `tokens` from `offset` on, checking each against the vocabulary.
  void read(int64_t offset, std::span<int64_t> tokens) const;

  // Overwrites with kMaskedLabel the tokens that the loss mask leaves out.
  void mask(int64_t offset, std::span<int64_t> tokens) const;

  // Throws ChangedFile if the content has changed since it was opened.
  void check_unchanged() const;

  // Appends the starts in `range`, ascending, perhaps with duplicates.
  void add_document_starts(Interval range, std::vector<int64_t>& starts) const;

 private:
  void choose_document_markers(VocabInfo vocab_info);
  void check_sample() const;
  InputError outside_vocabulary(int64_t token, int64_t offset, int64_t largest) const;

  std::string key_;
  MappedData data_;
  int64_t size_;
  int64_t vocab_;
  std::optional<int64_t> ends_document_;
  std::optional<int64_t> begins_document_;
  std::string fingerprint_;
};

}  // namespace braid
