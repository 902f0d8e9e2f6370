#pragma once

#include "runtime/sources/saved_model.h"

namespace braid {

struct ExportOptions {
  c10::ScalarType dtype;
  int64_t file_bytes;                  // the maximum file size, unless one tensor is larger
  std::optional<Tokenizer> tokenizer;  // in place of the model's own
};

struct ExportSummary {
  int64_t bytes = 0;
  int64_t weight_files = 0;
  bool has_tokenizer = false;
  std::vector<std::string> notices;
};

// Exports to Hugging Face format (safetensors), with one tensor in memory at a time. `folder` must
// be new or empty. config.json is written last, so it marks a complete export. A caught error
// leaves nothing behind.
ExportSummary export_model(const SavedModel& saved, const std::filesystem::path& folder,
                           const ExportOptions& options);

// PyTorch's name, as "bfloat16".
std::string torch_name(c10::ScalarType dtype);

}  // namespace braid
