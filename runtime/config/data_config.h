#pragma once

#include <array>
#include <cstdint>
#include <iomanip>
#include <optional>
#include <string>
#include <vector>

#include "utils/text.h"

namespace braid {

// Proportions for training, validation and a part that is left unread, as in Megatron's "969,30,1".
struct Split {
  std::array<double, 3> parts{98, 2, 0};

  bool has_validation() const { return parts[1] > 0; }
  std::string text() const {
    const auto digits = std::setprecision(15);
    return concat(digits, parts[0], ',', parts[1],
                  parts[2] > 0 ? concat(digits, ',', parts[2]) : "");
  }
};

// Of a file that is nothing but ids.
enum class BareFormat : uint8_t { uint16, uint32, bytes };

// What raw files have become, in the cache.
struct PreparedEntry {
  std::string prefix;
  std::vector<std::string> raw_files;
  std::string summary;  // lines for the user
};

// A file, a prefix or a glob.
struct DataEntry {
  std::string path;
  std::optional<double> weight;     // for training: all entries have one, or none has
  std::optional<std::string> name;  // for validation
  std::optional<BareFormat> format;
  std::optional<std::string> text_field;
  std::optional<PreparedEntry> prepared;  // has no key

  const std::string& label() const { return name ? *name : path; }
};

enum class Packing : uint8_t { stream, whole };

struct DataConfig {
  std::vector<DataEntry> train;
  std::vector<DataEntry> validation;
  Split split;
  int64_t sequence_length = 1024;
  bool shuffle = true;
  std::vector<int64_t> skip_steps;  // ascending: batches, by the step of a run that skips none

  // Absent: for each entry, by whether it has a loss mask.
  std::optional<Packing> packing;
  std::optional<bool> isolate_documents;

  // For raw data.
  std::optional<std::string> chat_template;  // a file, or the name of one of Braid's
  std::vector<std::string> special_tokens;
  std::optional<std::string> end_of_text;
  bool skip_bad_records = false;
  std::optional<std::string> cache;

  bool has_validation() const { return !validation.empty() || split.has_validation(); }
};

}  // namespace braid
