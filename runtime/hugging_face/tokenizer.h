#pragma once

#include <filesystem>
#include <map>

#include "utils/json_text.h"

namespace braid {

inline constexpr const char* kTokenizerName = "tokenizer.json";
inline constexpr const char* kTokenizerConfigName = "tokenizer_config.json";
inline constexpr const char* kSpecialTokensName = "special_tokens_map.json";
inline constexpr const char* kGenerationName = "generation_config.json";
inline constexpr const char* kPlainTokenizerClass = "PreTrainedTokenizerFast";

// Braid's own, in checkpoints: the tokens that ended trained answers.
inline constexpr const char* kStopTokensName = "stop_tokens.json";

// The files that say what a model's tokens mean, which only a helper process runs. They go from an
// import, through the checkpoints, to an export.
struct Tokenizer {
  static constexpr int64_t kLargestFile = 256 << 20;
  static constexpr int64_t kByteValues = 256;

  // By name. Three are the model's: config.json, generation_config.json and the stop tokens.
  std::map<std::string, std::string> files;

  // No other name is ever read or written.
  static std::vector<std::string> file_names();

  // Whichever of them the folder has. Throws InputError if one cannot be read.
  static Tokenizer in_folder(const std::filesystem::path& folder);

  // The same, but `place` may also be a model's config by itself.
  static Tokenizer with_config(const std::filesystem::path& place);

  // One that the user chose by `key`. Throws InputError if the folder has none.
  static Tokenizer chosen(const std::string& folder, std::string_view key);

  // A token for each byte, as Braid reads text, or for those of them that `vocab` has room for.
  static Tokenizer of_bytes(int64_t vocab);

  struct Token {
    std::string text;
    bool is_learned = true;  // or else it was added on top
  };
  using Vocabulary = std::map<int64_t, Token>;

  // By id. Empty if it is only in SentencePiece's tokenizer.model.
  Vocabulary vocabulary() const;

  // One more than the largest id.
  int64_t size() const;

  // Throws InputError, which starts with `subject`, if it has learned more tokens than `vocab`.
  void check_fit(int64_t vocab, const std::string& subject) const;

  // The first id that means something else in `other`, which may lack added tokens.
  std::optional<std::string> conflict_with(const Tokenizer& other) const;

  // If `other` is this one with more tokens, takes those. It keeps its template.
  void take_added_tokens(const Tokenizer& other);

  // Takes the other's tokenizer, and keeps the model's files. Where the ids in those now mean
  // something else, they become the other's.
  void replace_vocabulary(const Tokenizer& other);

  bool has_vocabulary() const;
  bool is_of_bytes(int64_t vocab) const;

  // All that it has, end to end.
  std::string chat_templates() const;

  // Unless it has one.
  void adopt_chat_template(const Tokenizer& other);

  // Takes it even in place of another. If it has that one already, no file changes.
  void replace_chat_template(const Tokenizer& other);

  // Empty unless it has that file, and the file is a JSON object.
  SortedJson object_in(const std::string& name) const;

  // Its tokenizer.json, but for the merges.
  SortedJson pipeline() const;

  // Of the token that its settings name as, say, "eos_token".
  std::optional<int64_t> id_of(const std::string& role) const;

  // The model's "bos_token_id" or "eos_token_id". The latter has the stop tokens too.
  std::vector<int64_t> special_tokens(const std::string& key) const;

  // The newest come first.
  std::vector<int64_t> stop_tokens() const;
  void add_stop_tokens(const std::vector<int64_t>& tokens);

  // Those that decide a text's ids.
  std::map<std::string, std::string> files_to_run() const;

  // Whether their tokenizer.json is the same, which spares parsing it.
  bool has_same_tokens(const Tokenizer& other) const;
};

}  // namespace braid
