#pragma once

#include "runtime/config/data_config.h"
#include "runtime/data/megatron_index.h"
#include "runtime/data/metadata.h"

namespace braid {

enum class DataFormat : uint8_t { text, bare_ids, megatron, gpt2_shard, llama3_shard };

// The tokens that llm.c writes before each document. GPT-2's is thereby the end of the one before.
inline constexpr int64_t kGpt2EndOfText = 50256;
inline constexpr int64_t kLlama3BeginOfText = 128000;

// A file of tokens, mapped, with the files that belong to it. Their sizes agree.
struct MappedData {
  std::string path;  // of the tokens
  MappedFile file;
  DataFormat format = DataFormat::text;
  TokenType type = TokenType::u8;
  int64_t header_bytes = 0;
  std::optional<MegatronIndex> index;
  std::optional<MappedFile> mask;  // a byte for each token: 0 if it is not to be predicted
  std::optional<DataMetadata> metadata;

  int64_t tokens() const { return (std::ssize(file.bytes()) - header_bytes) / bytes_in(type); }
};

// Recognises one of find_data_files() by its content, unless its `format` is given. Throws
// InputError, which starts with `key`.
MappedData open_data(const std::string& path, std::string_view key,
                     std::optional<BareFormat> format = {});

// Whether such a file needs a tokenizer, or can do with one, or is for open_data() to read or
// refuse.
enum class FileKind : uint8_t { records, text, tokens };
FileKind kind_of(const std::string& path, std::string_view key);

}  // namespace braid
