#pragma once

#include <span>
#include <string>
#include <vector>

#include "utils/files.h"

namespace braid {

// Files end to end, as one stream with a token for each byte. Its errors are InputErrors.
class Corpus {
 public:
  // Checks a sample of each file against the vocabulary, so that a wrong one fails at the start.
  Corpus(const std::vector<std::string>& paths, int64_t vocabulary);

  int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }

  // The files, for messages.
  std::string description() const;

  // Fills `tokens` from `offset` on, checking each.
  void read(int64_t offset, std::span<int64_t> tokens) const;

 private:
  void check_tokens(size_t file, int64_t offset, int64_t count) const;

  std::vector<std::string> paths_;
  std::vector<MappedFile> files_;
  std::vector<int64_t> ends_;  // of each file, in the stream
  int64_t vocabulary_;
};

}  // namespace braid
