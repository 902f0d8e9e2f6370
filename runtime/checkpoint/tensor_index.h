#pragma once

#include <c10/core/ScalarType.h>

#include <filesystem>
#include <map>
#include <optional>

#include "utils/box.h"

// Where the elements of logical tensors lie in safetensors files. It describes a checkpoint and a
// Hugging Face folder alike, so one reader serves both.
namespace braid {

// A slice is read whole, to check it, so this bounds both a reader's buffer and its waste.
inline constexpr int64_t kSliceElements = 1 << 21;

struct StoredFile {
  struct Integrity {
    int64_t bytes;
    std::string header_checksum;
  };

  std::filesystem::path path;
  std::optional<Integrity> integrity;
};

struct StoredSlice {
  Box box;  // of the logical tensor
  size_t file;
  std::string key;  // the entry in that file
  c10::ScalarType dtype;
  std::optional<std::string> checksum;
  int64_t first = 0;        // the element of the entry at which it starts
  bool transposed = false;  // a matrix that is stored by columns
};

struct StoredTensor {
  // Of a matrix that has more rows than were stored.
  struct Growth {
    int64_t stored_rows;
    bool takes_mean;  // of those; or else the new rows are 0
  };

  Shape shape;
  std::vector<StoredSlice> slices;  // each stored element is in exactly one
  std::optional<Growth> growth;
};

struct TensorIndex {
  std::filesystem::path source;  // the file to blame for what it lacks
  std::vector<StoredFile> files;
  std::map<std::string, StoredTensor> tensors;

  // Throws UnreadableFile unless it has such a tensor.
  const StoredTensor& at(const std::string& name, const Shape& shape) const;
};

// What a model's parameter is called in an index.
inline std::string weights_name(const std::string& parameter) { return "weights/" + parameter; }

}  // namespace braid
