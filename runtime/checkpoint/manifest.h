#pragma once

#include "runtime/checkpoint/tensor_index.h"
#include "utils/json_text.h"

// A checkpoint's manifest.json, which docs/checkpoints.md specifies.
namespace braid {

inline constexpr int64_t kCheckpointVersion = 1;
inline constexpr const char* kManifestName = "manifest.json";

// The config key that lists the layers of a library user's model.
inline constexpr const char* kOwnModelKey = "own_layers";

// NOLINTNEXTLINE(bugprone-exception-escape): a false alarm in Json's moves
struct Manifest {
  int64_t step = 0;
  Json config;  // the run's config_json()
  Json state;   // small values by name, which are the same on all ranks
  TensorIndex index;
};

// Throws UnreadableFile if it is damaged, and a plain InputError if its version is newer.
Manifest read_manifest(const std::filesystem::path& folder);

// Writes and fsyncs. Throws std::invalid_argument unless the slices tile each tensor.
void write_manifest(const std::filesystem::path& folder, const Manifest& manifest);

// A slice's name in its shard file, as "weights/head.output[0:64,0:32]".
std::string slice_key(const std::string& tensor, const Box& box);

// Serialize a rank's index of its shard, and merge it on the rank that writes the manifest.
std::string index_text(const TensorIndex& index);
void add_index_text(TensorIndex& index, const std::string& text);

}  // namespace braid
