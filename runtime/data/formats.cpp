#include "runtime/data/formats.h"

#include <array>

#include "runtime/config/json_text.h"
#include "runtime/data/file_names.h"
#include "utils/files.h"

namespace braid {
namespace {

struct ShardKind {
  int32_t magic;
  int32_t version;
  DataFormat format;
  TokenType type;
};

constexpr std::array<ShardKind, 2> kShardKinds{
    {{20240520, 1, DataFormat::gpt2_shard, TokenType::u16},
     {20240801, 7, DataFormat::llama3_shard, TokenType::u32}}};
constexpr int64_t kShardHeaderBytes = 1024;
constexpr size_t kHeadBytes = 4096;

void open_as_shard(OpenedData& data, const ShardKind& kind, const std::string& subject) {
  const std::span<const uint8_t> bytes = data.file.bytes();
  const bool has_header = std::ssize(bytes) >= kShardHeaderBytes;
  if (has_header && value_at<int32_t>(bytes, 4) != kind.version) {
    throw InputError(subject, " is an llm.c shard of version ", value_at<int32_t>(bytes, 4),
                     ", and Braid reads this kind in version ", kind.version);
  }
  const int64_t tokens = has_header ? value_at<int32_t>(bytes, 8) : 0;
  const int64_t expected = kShardHeaderBytes + tokens * bytes_in(kind.type);
  if (std::ssize(bytes) != expected) {
    throw InputError(subject, " is an llm.c shard of ", counted(std::ssize(bytes), "byte"),
                     ", but its header calls for ", with_commas(expected), ". It is ",
                     std::ssize(bytes) < expected ? "cut short" : "damaged", "; copy it again");
  }
  data.format = kind.format;
  data.type = kind.type;
  data.header_bytes = kShardHeaderBytes;
}

bool is_json_lines(const OpenedData& data) {
  const std::string name = lower_case(data.path);
  if (!name.ends_with(".json")) return name.ends_with(".jsonl") || name.ends_with(".ndjson");
  const std::string_view text = as_text(data.file.bytes());
  const std::string_view first_line = text.substr(0, text.find('\n'));
  return first_line.size() + 2 < text.size() && Json::accept(first_line);
}

// Any bytes would train, so what is plainly meant as something else is caught here.
void check_is_text(const OpenedData& data, const std::string& subject) {
  const std::string_view head = as_text(data.file.bytes()).substr(0, kHeadBytes);
  if (data.path.ends_with(kTokensSuffix) && data.looks_binary()) {
    throw InputError(subject, " is not text or an llm.c shard, and its index '",
                     std::filesystem::path(data.path).replace_extension(kIndexSuffix).string(),
                     "' is missing. Copy both files of the pair");
  }
  const auto refuse_if = [&](bool is_it, std::string_view what) {
    if (!is_it) return;
    throw InputError(subject, " is ", what,
                     ", which must be tokenized first: scripts/prepare_data.py '", data.path,
                     "' --tokenizer NAME --output PREFIX");
  };
  refuse_if(head.starts_with("\x1f\x8b\x08"), "gzipped");
  refuse_if(head.starts_with("\x28\xb5\x2f\xfd"), "compressed with zstd");
  refuse_if(head.starts_with("PAR1") && as_text(data.file.bytes()).ends_with("PAR1"), "Parquet");
  refuse_if(is_json_lines(data), "JSON Lines");
  if (head.starts_with("\x93NUMPY")) {
    throw InputError(subject,
                     " is a NumPy array. Write its tokens as a Megatron pair or an llm.c shard");
  }
}

void check_companions(const OpenedData& data, const MegatronIndex& index, const std::string& prefix,
                      std::string_view key) {
  const auto refuse = [&](const std::string& path, const std::string& flaw) {
    throw InputError(key, ": '", path, "' ", flaw, ". Copy or prepare all of '", prefix,
                     ".*' again");
  };
  const auto check_size = [&](const std::string& path, const MappedFile& file, int64_t expected) {
    const int64_t size = std::ssize(file.bytes());
    if (size == expected) return;
    refuse(path, concat("has ", counted(size, "byte"), ", but '", prefix, kIndexSuffix,
                        "' calls for ", with_commas(expected), ", so it ",
                        size < expected ? "is cut short or " : "", "belongs to another index"));
  };
  check_size(data.path, data.file, index.tokens() * bytes_in(data.type));
  if (data.mask) check_size(prefix + kMaskSuffix, *data.mask, index.tokens());
  if (!data.note) return;
  const DataNote& note = *data.note;
  if (note.tokens != index.tokens() || note.sequences != index.sequences()) {
    refuse(note.path, concat("belongs to another pair: it tells of ", counted(note.tokens, "token"),
                             " in ", counted(note.sequences, "document"), ", and there are ",
                             with_commas(index.tokens()), " in ", with_commas(index.sequences())));
  }
  if (note.has_mask && !data.mask) refuse(prefix + kMaskSuffix, "is missing, with the loss mask");
}

OpenedData open_pair(const std::string& index_path, std::string_view key) {
  const std::string prefix = std::filesystem::path(index_path).replace_extension();
  MegatronIndex index(index_path, key);
  const std::string path = prefix + kTokensSuffix;
  if (!is_present(path)) {
    throw InputError(key, ": '", index_path, "' is an index, and its tokens, '", path,
                     "', are missing. Copy both files of the pair");
  }
  OpenedData data{.path = path,
                  .file = MappedFile(path, key, MappedFile::Access::scattered),
                  .format = DataFormat::megatron,
                  .type = index.type(),
                  .note = DataNote::beside(prefix, key)};
  if (is_present(prefix + kMaskSuffix)) {
    data.mask.emplace(prefix + kMaskSuffix, key, MappedFile::Access::scattered);
  }
  check_companions(data, index, prefix, key);
  data.index.emplace(std::move(index));
  return data;
}

}  // namespace

bool OpenedData::looks_binary() const {
  return std::ranges::any_of(as_text(file.bytes()).substr(0, kHeadBytes),
                             [](unsigned char byte) { return byte < '\a'; });
}

OpenedData open_data(const std::string& path, std::string_view key) {
  if (path.ends_with(kIndexSuffix)) return open_pair(path, key);
  OpenedData data{path, MappedFile(path, key, MappedFile::Access::scattered)};
  const std::span<const uint8_t> bytes = data.file.bytes();
  if (MegatronIndex::begins(bytes)) return open_pair(path, key);
  const std::string subject = concat(key, ": '", path, "'");
  for (const ShardKind& kind : kShardKinds) {
    if (bytes.size() < sizeof kind.magic || value_at<int32_t>(bytes, 0) != kind.magic) continue;
    open_as_shard(data, kind, subject);
    return data;
  }
  check_is_text(data, subject);
  return data;
}

}  // namespace braid
