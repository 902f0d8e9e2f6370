#pragma once

#include "runtime/checkpoint/tensor_index.h"
#include "utils/json_text.h"

// A checkpoint's manifest.json, which docs/checkpoints.md specifies.
namespace braid {

inline constexpr int64_t kCheckpointVersion = 1;
inline constexpr const char* kManifestName = "manifest.json";

// In the config of a model that is not Braid's own. It lists the layers' names.
inline constexpr const char* kOwnModelKey = "own_layers";

// NOLINTNEXTLINE(bugprone-exception-escape): a false alarm in Json's moves
struct Manifest {
  int64_t step = 0;
  Json config;  // the run's config_json()
  Json state;   // small values by name, which are the same on all ranks
  TensorIndex index;
};

// Throws UnreadableFile if it is damaged, and a plain InputError if it is of a later version.
Manifest read_manifest(const std::filesystem::path& folder);

// Returns once the disk has it. Throws std::invalid_argument if the slices do not add up.
void write_manifest(const std::filesystem::path& folder, const Manifest& manifest);

// The shard's entry for a box, as "weights/head.output[0:64,0:32]".
std::string slice_key(const std::string& tensor, const Box& box);

// How a rank's index of its own shard travels to the rank that writes the manifest.
std::string index_text(const TensorIndex& index);
void add_index_text(TensorIndex& index, const std::string& text);

}  // namespace braid
