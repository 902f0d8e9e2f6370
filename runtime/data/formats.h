#pragma once

#include "runtime/config/data_config.h"
#include "runtime/data/megatron_index.h"
#include "runtime/data/metadata.h"

// Token file formats: Megatron .bin/.idx, llm.c shards, .npy, bare ids and text as bytes.
namespace braid {

enum class DataFormat : uint8_t { text, bare_ids, megatron, gpt2_shard, llama3_shard };

// The tokens that llm.c writes before each document. GPT-2's thus also ends the previous one.
inline constexpr int64_t kGpt2EndOfText = 50256;
inline constexpr int64_t kLlama3BeginOfText = 128000;

// A memory-mapped token file with its index, loss mask and metadata. Their sizes agree.
struct MappedData {
  std::string path;  // of the tokens
  MappedFile file;
  DataFormat format = DataFormat::text;
  TokenType type = TokenType::u8;
  int64_t header_bytes = 0;
  std::optional<MegatronIndex> index;
  std::optional<MappedFile> mask;  // a byte per token: 0 leaves it out of the loss
  std::optional<DataMetadata> metadata;

  bool has_preference_pairs() const { return metadata && metadata->has_preference_pairs; }
  int64_t tokens() const { return (std::ssize(file.bytes()) - header_bytes) / bytes_in(type); }
};

// Opens a path from find_data_files(), detecting its format unless `format` is given. Throws
// InputError, prefixed with `key`.
MappedData open_data(const std::string& path, std::string_view key,
                     std::optional<BareFormat> format = {});

// `records` need a tokenizer, `text` may use one, and `tokens` go straight to open_data().
enum class FileKind : uint8_t { records, text, tokens };
FileKind kind_of(const std::string& path, std::string_view key);

}  // namespace braid
