#pragma once

#include <array>
#include <cstdint>
#include <iomanip>
#include <optional>
#include <string>
#include <vector>

#include "utils/text.h"

// The config's `data` section.
namespace braid {

// Proportions for training, validation and an unread test part, as Megatron's --split 969,30,1.
struct Split {
  std::array<double, 3> parts{98, 2, 0};

  bool has_validation() const { return parts[1] > 0; }
  std::string text() const {
    const auto digits = std::setprecision(15);
    return concat(digits, parts[0], ',', parts[1],
                  parts[2] > 0 ? concat(digits, ',', parts[2]) : "");
  }
};

// The dtype of a headerless file of token ids.
enum class BareFormat : uint8_t { uint16, uint32, bytes };

// Raw files as tokenized into the cache.
struct PreparedEntry {
  std::string prefix;
  std::vector<std::string> raw_files;
  std::string summary;  // lines for the user
};

// A file, a prefix or a glob.
struct DataEntry {
  std::string path;
  std::optional<double> weight;     // for training: on all entries, or on none
  std::optional<std::string> name;  // for validation
  std::optional<BareFormat> format;
  std::optional<std::string> text_field;
  std::optional<PreparedEntry> prepared;  // not a config key

  const std::string& label() const { return name ? *name : path; }
};

enum class Packing : uint8_t { stream, whole };

struct DataConfig {
  std::vector<DataEntry> train;
  std::vector<DataEntry> validation;
  Split split;
  int64_t sequence_length = 1024;
  bool shuffle = true;
  std::vector<int64_t> skip_steps;  // ascending batch numbers, counted as if none were skipped

  // Absent: chosen per entry, by whether it has a loss mask.
  std::optional<Packing> packing;
  std::optional<bool> isolate_documents;

  // For raw data.
  std::optional<std::string> chat_template;  // a file, or a built-in template's name
  std::vector<std::string> special_tokens;
  std::optional<std::string> end_of_text;
  bool skip_bad_records = false;
  std::optional<std::string> cache;

  bool takes_pairs = false;  // by train.loss; not a config key

  bool has_validation() const { return !validation.empty() || split.has_validation(); }
};

}  // namespace braid
