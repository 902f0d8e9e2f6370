#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace braid {

// What prepare_data.py says of a pair, in PREFIX.meta.json.
struct DataMetadata {
  // Nothing if the pair has none. Throws InputError, which starts with `key`.
  static std::optional<DataMetadata> beside(const std::string& prefix, std::string_view key);

  std::string path;
  int64_t tokens = 0;
  int64_t sequences = 0;
  bool has_mask = false;

  std::string tokenizer_name;
  std::string tokenizer_folder;
  std::string vocabulary_digest;  // equal for equal vocabularies
  int64_t vocabulary_size = 0;    // with the added tokens
  int64_t least_vocab = 0;        // that a model needs: it may lack added tokens that are not used

  // Those that ended trained answers, commonest first. An older note does not say.
  std::optional<std::vector<int64_t>> stop_tokens;
};

}  // namespace braid
