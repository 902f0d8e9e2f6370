#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace braid {

// A .bin/.idx pair's PREFIX.meta.json, written by prepare_data.py.
struct DataMetadata {
  // Absent if the pair has none. Throws InputError, prefixed with `key`.
  static std::optional<DataMetadata> beside(const std::string& prefix, std::string_view key);

  std::string path;
  int64_t tokens = 0;
  int64_t sequences = 0;
  bool has_mask = false;
  bool has_preference_pairs = false;  // its sequences are chosen and rejected in turn

  std::string tokenizer_name;
  std::string tokenizer_folder;
  std::string vocabulary_digest;  // equal for equal vocabularies
  int64_t vocabulary_size = 0;    // with the added tokens
  int64_t least_vocab = 0;        // the smallest model.vocab; unused added tokens do not count

  // Tokens that end assistant turns, commonest first. Absent in older files.
  std::optional<std::vector<int64_t>> stop_tokens;
};

}  // namespace braid
