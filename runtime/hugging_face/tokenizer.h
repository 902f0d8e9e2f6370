#pragma once

#include <filesystem>
#include <map>

#include "runtime/config/json_text.h"

namespace braid {

// The files that say what a model's tokens mean. Braid does not run them: it carries them from
// an import, through the checkpoints, to an export.
struct Tokenizer {
  static constexpr int64_t kLargestFile = 256 << 20;
  static constexpr int64_t kByteValues = 256;

  // By name. A config.json among them is there for its special tokens.
  std::map<std::string, std::string> files;

  // No other name is ever read or written.
  static std::vector<std::string> file_names();

  // Whichever of them the folder has. Throws InputError if one cannot be read.
  static Tokenizer in_folder(const std::filesystem::path& folder);

  // One that the user chose by `key`, for a model of `vocab` tokens. Throws InputError unless it
  // fits.
  static Tokenizer chosen(const std::string& folder, std::string_view key, int64_t vocab);

  // A token for each byte, as Braid reads text, or for those of them that `vocab` has room for.
  static Tokenizer of_bytes(int64_t vocab);

  struct Token {
    std::string text;
    bool is_learned = true;  // or else it was added on top
  };
  using Vocabulary = std::map<int64_t, Token>;

  // By id. Empty if it is only in SentencePiece's tokenizer.model.
  Vocabulary vocabulary() const;

  bool has_vocabulary() const;
  bool is_of_bytes(int64_t vocab) const;

  // Unless it has one.
  void adopt_chat_template(const Tokenizer& other);

  // Takes it even in place of another. If it has that one already, no file changes.
  void replace_chat_template(const Tokenizer& other);

  // Empty unless it has that file, and the file is a JSON object.
  SortedJson object_in(const std::string& name) const;

  // "bos_token_id" or "eos_token_id".
  std::vector<int64_t> special_tokens(const std::string& key) const;

  // The files of an export with this model_type, which writes a config.json of its own.
  std::map<std::string, std::string> files_for(const std::string& model_type) const;
};

}  // namespace braid
