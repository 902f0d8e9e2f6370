#pragma once

#include <vector>

#include "utils/integers.h"
#include "utils/mapped_file.h"

namespace braid {

enum class TokenType : uint8_t { u8, i8, i16, u16, i32, u32, i64 };

int64_t bytes_in(TokenType type);

// The .idx of a Megatron pair. Opening it touches a few pages, whatever its size, and the rest is
// checked as it is used. Its errors are InputErrors.
class MegatronIndex {
 public:
  static bool begins(std::span<const uint8_t> file);

  // `key` is the config's, for messages.
  MegatronIndex(const std::string& path, std::string_view key);

  const MappedFile& file() const { return file_; }
  TokenType type() const { return type_; }
  int64_t sequences() const { return sequences_; }
  int64_t tokens() const { return tokens_; }

  // In tokens. That of sequences() is the end.
  int64_t sequence_start(int64_t sequence) const;

  // Appends those that lie in `range`, ascending. An empty document repeats the next one's.
  void add_document_starts(Interval range, std::vector<int64_t>& starts) const;

 private:
  std::span<const uint8_t> bytes() const { return file_.bytes(); }
  void read_header();
  void probe();
  int64_t length_of(int64_t sequence) const;
  int64_t document_index(int64_t document) const;
  int64_t first_sequence_from(int64_t token) const;
  InputError damaged(const std::string& how) const;

  std::string subject_;  // of a message
  MappedFile file_;
  TokenType type_ = TokenType::u8;
  int64_t sequences_ = 0;
  int64_t document_indices_ = 0;  // the first sequence of each document, and then the end
  int64_t tokens_ = 0;
  bool groups_sequences_ = false;  // or else each sequence is a document
};

}  // namespace braid
