#pragma once

#include <vector>

#include "utils/integers.h"
#include "utils/mapped_file.h"

namespace braid {

enum class TokenType : uint8_t { u8, i8, i16, u16, i32, u32, i64 };

int64_t bytes_in(TokenType type);

// The .idx file of Megatron's IndexedDataset (MMIDIDX). Opening touches only a few pages, and the
// rest is validated on use. Throws InputError.
class MegatronIndex {
 public:
  static bool begins(std::span<const uint8_t> file);

  // `key` is the config key, for messages.
  MegatronIndex(const std::string& path, std::string_view key);

  const MappedFile& file() const { return file_; }
  TokenType type() const { return type_; }
  int64_t sequences() const { return sequences_; }
  int64_t tokens() const { return tokens_; }

  // In tokens. sequence_start(sequences()) is the end.
  int64_t sequence_start(int64_t sequence) const;

  // Appends the starts in `range`, ascending. An empty document gives a duplicate.
  void add_document_starts(Interval range, std::vector<int64_t>& starts) const;

 private:
  std::span<const uint8_t> bytes() const { return file_.bytes(); }
  void read_header();
  void probe();
  int64_t length_of(int64_t sequence) const;
  int64_t document_index(int64_t document) const;
  InputError damaged(const std::string& how) const;

  std::string subject_;  // a prefix for messages
  MappedFile file_;
  TokenType type_ = TokenType::u8;
  int64_t sequences_ = 0;
  int64_t document_indices_ = 0;  // how many: one per document, plus the end
  int64_t tokens_ = 0;
  bool groups_sequences_ = false;  // or else each sequence is a document
};

}  // namespace braid
