#include "runtime/data/formats.h"

#include <algorithm>
#include <array>

#include "runtime/data/file_names.h"
#include "utils/files.h"
#include "utils/json_text.h"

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

void open_as_shard(MappedData& data, const ShardKind& kind, const std::string& subject) {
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

std::string_view head_of(const MappedData& data) {
  return as_text(data.file.bytes()).substr(0, kHeadBytes);
}

const ShardKind* shard_kind_of(const MappedData& data) {
  const std::span<const uint8_t> bytes = data.file.bytes();
  if (bytes.size() < sizeof(int32_t)) return nullptr;
  const auto* const kind =
      std::ranges::find(kShardKinds, value_at<int32_t>(bytes, 0), &ShardKind::magic);
  return kind != kShardKinds.end() ? kind : nullptr;
}

// Names a format that only Python can read. Magic bytes are weak evidence, since ids can be any.
std::optional<std::string_view> records_in(const MappedData& data, bool by_name_alone = false) {
  struct Signature {
    std::string_view what;
    std::string_view start;
    std::array<std::string_view, 3> endings;
  };
  constexpr std::array<Signature, 10> kSignatures{
      {{"gzipped", "\x1f\x8b\x08", {".gz"}},
       {"compressed with zstd", "\x28\xb5\x2f\xfd", {".zst", ".zstd"}},
       {"compressed with bzip2", "BZh91AY&SY", {".bz2"}},
       {"compressed with xz", "\xfd\x37zXZ", {".xz"}},
       {"compressed with LZ4", "\x04\x22\x4d\x18", {".lz4"}},
       {"Parquet", "PAR1", {".parquet"}},
       {"Arrow", "ARROW1", {".arrow", ".feather"}},
       {"UTF-16", "\xff\xfe"},
       {"UTF-16", "\xfe\xff"},
       {"JSON", "", {".json", ".jsonl", ".ndjson"}}}};
  const std::string name = lower_case(data.path);
  for (const auto& [what, start, endings] : kSignatures) {
    const auto ends_name = [&](std::string_view end) {
      return !end.empty() && name.ends_with(end);
    };
    if (std::ranges::any_of(endings, ends_name)) return what;
    if (start == "PAR1" && !as_text(data.file.bytes()).ends_with(start)) continue;  // just text
    if (!by_name_alone && !start.empty() && head_of(data).starts_with(start)) return what;
  }
  return {};
}

// Token ids have many control bytes. Text may have a few, unless it is named .bin.
bool is_binary(const MappedData& data) {
  const std::string_view head = head_of(data);
  const int64_t controls = std::ranges::count_if(
      head, [](unsigned char byte) { return byte < '\a' || (byte > '\r' && byte < 0x1a); });
  const std::string ending = lower_case(std::filesystem::path(data.path).extension());
  if (ending == ".ds" || ending == ".npy") return true;
  return controls * (ending == kTokensSuffix ? std::ssize(head) : 200) > std::ssize(head);
}

// Any bytes would train without an error, so refuse what is clearly not text.
void check_is_text(const MappedData& data, const std::string& subject) {
  if (const std::optional<std::string_view> what = records_in(data)) {
    throw InputError(subject, " is ", *what,
                     ", which needs a tokenizer, and the model has none. Set model.tokenizer to a "
                     "folder or a name on the Hub, such as openai-community/gpt2");
  }
  if (!is_binary(data)) return;
  const std::string index = std::filesystem::path(data.path).replace_extension(kIndexSuffix);
  const std::string entry = shell_quote(json_text({{"path", data.path}, {"format", "uint16"}}));
  throw InputError(subject, " is not text, and has no header. If it is bare ids, as nanoGPT, ",
                   "datatrove and OLMo write them, give it as ", entry, ", or with uint32 or bytes",
                   data.path.ends_with(kTokensSuffix)
                       ? concat(". If it is of a pair, its index '", index, "' is missing")
                       : "");
}

// .npy version 1, which numpy.save() writes for any numeric array.
void open_as_numpy(MappedData& data, const std::string& subject) {
  constexpr int64_t kLengthOffset = 8;
  constexpr int64_t kTextOffset = 10;
  const std::string_view head = head_of(data);
  data.header_bytes = kTextOffset;
  if (std::ssize(head) > kTextOffset)
    data.header_bytes += value_at<uint16_t>(data.file.bytes(), kLengthOffset);
  const std::string_view header = head.substr(0, data.header_bytes);
  for (const auto& [name, type] : {std::pair{"'<u2'", TokenType::u16},
                                   {"'<u4'", TokenType::u32},
                                   {"'<i4'", TokenType::i32},
                                   {"'<i8'", TokenType::i64}}) {
    const int64_t count = (std::ssize(data.file.bytes()) - data.header_bytes) / bytes_in(type);
    if (header.find(name) == std::string::npos ||
        header.find(concat("'shape': (", count, ",)")) == std::string::npos) {
      continue;
    }
    data.format = DataFormat::bare_ids;
    data.type = type;
    return;
  }
  throw InputError(subject, " is a NumPy array, but is cut short or is not one row of uint16, ",
                   "uint32, int32 or int64. Save its ids as that");
}

// Detects uint32 ids, which would otherwise pass as valid uint16 ones.
bool has_wide_ids(const MappedData& data) {
  constexpr size_t kFewestToTell = 16;
  constexpr uint32_t kBeyondAnyVocabulary = 1 << 18;
  const size_t count = head_of(data).size() / sizeof(uint32_t);
  uint32_t largest = 0;
  for (size_t i = 0; i < count; ++i)
    largest = std::max(largest, value_at<uint32_t>(data.file.bytes(), i * sizeof(uint32_t)));
  return count >= kFewestToTell && largest > 0 && largest < kBeyondAnyVocabulary;
}

void open_as_bare(MappedData& data, BareFormat format, const std::string& subject) {
  if (format == BareFormat::bytes) return;
  if (const std::optional<std::string_view> what = records_in(data, /*by_name_alone=*/true))
    throw InputError(subject, " is ", *what, ", and bare ids must be a plain file of nothing else");
  data.format = DataFormat::bare_ids;
  data.type = format == BareFormat::uint16 ? TokenType::u16 : TokenType::u32;
  if (std::ssize(data.file.bytes()) % bytes_in(data.type) != 0) {
    throw InputError(
        subject, " has ", counted(std::ssize(data.file.bytes()), "byte"),
        ", which is no whole number of ids. It is cut short, or has another \"format\"");
  }
  if (format == BareFormat::uint16 && has_wide_ids(data))
    throw InputError(subject, " has 0 to 3 for every second id, so its \"format\" is uint32");
}

void check_companions(const MappedData& data, const MegatronIndex& index, const std::string& prefix,
                      std::string_view key) {
  const auto refuse = [&](const std::string& path, const std::string& problem) {
    throw InputError(key, ": '", path, "' ", problem, ". Copy or prepare all of '", prefix,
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
  if (!data.metadata) return;
  const DataMetadata& metadata = *data.metadata;
  if (metadata.tokens != index.tokens() || metadata.sequences != index.sequences()) {
    refuse(metadata.path,
           concat("belongs to another pair: it tells of ", counted(metadata.tokens, "token"),
                  " in ", counted(metadata.sequences, "document"), ", and there are ",
                  with_commas(index.tokens()), " in ", with_commas(index.sequences())));
  }
  if (metadata.has_preference_pairs && (!metadata.has_mask || metadata.sequences % 2 != 0))
    refuse(metadata.path, "tells of preference pairs, which need a mask and two documents each");
  if (metadata.has_mask && !data.mask)
    refuse(prefix + kMaskSuffix, "is missing, with the loss mask");
}

MappedData open_pair(const std::string& index_path, std::string_view key) {
  const std::string prefix = std::filesystem::path(index_path).replace_extension();
  MegatronIndex index(index_path, key);
  const std::string path = prefix + kTokensSuffix;
  if (!is_present(path)) {
    throw InputError(key, ": '", index_path, "' is an index, and its tokens, '", path,
                     "', are missing. Copy both files of the pair");
  }
  MappedData data{.path = path,
                  .file = MappedFile(path, key, MappedFile::Access::scattered),
                  .format = DataFormat::megatron,
                  .type = index.type(),
                  .metadata = DataMetadata::beside(prefix, key)};
  if (is_present(prefix + kMaskSuffix))
    data.mask.emplace(prefix + kMaskSuffix, key, MappedFile::Access::scattered);
  check_companions(data, index, prefix, key);
  data.index.emplace(std::move(index));
  return data;
}

}  // namespace

MappedData open_data(const std::string& path, std::string_view key,
                     std::optional<BareFormat> format) {
  const std::string subject = concat(key, ": '", path, "'");
  const auto refuse_format = [&](const char* what) {
    if (format) throw InputError(subject, " is ", what, ", so remove its \"format\"");
  };
  if (path.ends_with(kIndexSuffix)) {
    refuse_format("a pair's index");
    return open_pair(path, key);
  }
  MappedData data{path, MappedFile(path, key, MappedFile::Access::scattered)};
  if (MegatronIndex::begins(data.file.bytes())) return open_pair(path, key);
  if (const ShardKind* const kind = shard_kind_of(data)) {
    refuse_format("an llm.c shard");
    open_as_shard(data, *kind, subject);
  } else if (head_of(data).starts_with("\x93NUMPY")) {
    open_as_numpy(data, subject);
  } else if (format) {
    open_as_bare(data, *format, subject);
  } else {
    check_is_text(data, subject);
  }
  return data;
}

FileKind kind_of(const std::string& path, std::string_view key) {
  if (path.ends_with(kIndexSuffix)) return FileKind::tokens;
  const MappedData data{path, MappedFile(path, key, MappedFile::Access::scattered)};
  if (records_in(data)) return FileKind::records;
  return is_binary(data) || shard_kind_of(data) != nullptr ? FileKind::tokens : FileKind::text;
}

}  // namespace braid
