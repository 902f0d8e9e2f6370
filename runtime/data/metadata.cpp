#include "runtime/data/metadata.h"

#include "runtime/data/file_names.h"
#include "utils/error.h"
#include "utils/files.h"
#include "utils/json_text.h"

namespace braid {
namespace {

constexpr const char* kMetadataFormat = "braid-data";

// Version 2 is for preference pairs alone, which a reader of version 1 would take for
// conversations.
constexpr int64_t kMetadataVersion = 2;

}  // namespace

std::optional<DataMetadata> DataMetadata::beside(const std::string& prefix, std::string_view key) {
  const std::string path = prefix + kMetadataSuffix;
  if (!is_present(path)) return {};
  const std::string subject = concat(key, ": '", path, "'");
  const Json json = parse_json(read_file(path, key), subject);
  if (!json.contains("format") || json.at("format") != kMetadataFormat)
    return {};  // another tool's
  try {
    if (json.at("version") != 1 && json.at("version") != kMetadataVersion) {
      throw InputError(subject, " is of version ", json_text(json.at("version")),
                       ", and this Braid reads up to version ", kMetadataVersion,
                       ". Upgrade Braid");
    }
    const Json& tokenizer = json.at("tokenizer");
    return DataMetadata{
        .path = path,
        .tokens = json.at("tokens"),
        .sequences = json.at("documents"),
        .has_mask = json.at("mask"),
        .has_preference_pairs = json.value("pairs", false),
        .tokenizer_name = tokenizer.at("name"),
        .tokenizer_folder = prefix + kTokenizerSuffix,
        .vocabulary_digest = tokenizer.at("digest"),
        .vocabulary_size = tokenizer.at("size"),
        .least_vocab = json.at("least_vocab"),
        .stop_tokens = json.contains("stop_tokens")
                           ? std::optional(json.at("stop_tokens").get<std::vector<int64_t>>())
                           : std::nullopt};
  } catch (const Json::exception& error) {
    throw InputError(subject, " is damaged: ", reason_of(error),
                     ". Copy or prepare the data again");
  }
}

}  // namespace braid
