#pragma once

#include "runtime/sources/saved_model.h"

namespace braid {

struct ExportOptions {
  c10::ScalarType dtype;
  int64_t file_bytes;  // a file is closed before it grows past this, unless it has only one tensor
  std::optional<Tokenizer> tokenizer;  // in place of the model's own
};

struct ExportSummary {
  int64_t bytes = 0;
  int64_t weight_files = 0;
  bool has_tokenizer = false;
  std::vector<std::string> notices;
};

// Writes a folder that transformers opens, with one tensor in memory at a time. `folder` must be
// new or empty. Its config.json comes last, so a folder that has one is whole; and once an error
// is caught, nothing is left.
ExportSummary export_model(const SavedModel& saved, const std::filesystem::path& folder,
                           const ExportOptions& options);

// As torch has it: "bfloat16".
std::string torch_name(c10::ScalarType dtype);

}  // namespace braid
