#pragma once

#include "runtime/data/formats.h"

namespace braid {

// The label of a token that is left out of the loss.
inline constexpr int64_t kMaskedLabel = -1;

// What the model says of tokens.
struct VocabInfo {
  int64_t vocab;
  std::optional<int64_t> end_of_text;
};

// One file's tokens, in any format. Any thread may read. Its errors are InputErrors.
class TokenFile {
 public:
  // Checks a sample of the tokens against the vocabulary, so that a wrong file fails at the start.
  TokenFile(const std::string& path, std::string_view key, VocabInfo vocab_info,
            std::optional<BareFormat> format = {});

  const MappedData& data() const { return data_; }
  int64_t size() const { return size_; }

  // Of the sizes and the content: all of a small file's, and a sample of a large one's.
  const std::string& fingerprint() const { return fingerprint_; }

  // Whether documents can begin anywhere but at its start.
  bool marks_documents() const { return data_.index || ends_document_ || begins_document_; }

  // Starts the disk on a range, without waiting.
  void request(Interval range) const;

  // Fills `tokens` from `offset` on, checking each.
  void read(int64_t offset, std::span<int64_t> tokens) const;

  // Of the same tokens, replaces those that the loss mask leaves out.
  void mask(int64_t offset, std::span<int64_t> tokens) const;

  // Throws ChangedFile if what has been read so far may not be of the file that was opened.
  void check_unchanged() const;

  // Appends those that lie in `range`, ascending, and perhaps with repeats.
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
