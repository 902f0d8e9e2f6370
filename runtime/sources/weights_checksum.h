#pragma once

#include "parallel/mesh.h"
#include "runtime/checkpoint/manifest.h"

namespace braid {

// Collective. A checksum of the Hugging Face model's weights as fp32, so it is independent of
// sharding and stored dtype. Ranks that can open `folder` share the reading; empty if none can.
std::string pretrained_checksum(const std::string& folder, const Mesh& mesh);

// A hash of the weight files' sizes, ctimes and inodes, to skip rereading them. Empty if none.
std::string pretrained_stamp(const std::string& folder);

// A checksum of a PEFT adapter's file. Empty if `folder` has none.
std::string adapter_checksum(const std::filesystem::path& folder);

// A checksum of a checkpoint's weights, from its manifest alone. Copies have the same.
std::string checkpoint_checksum(const Manifest& manifest);

// The same, by its folder. Empty if that has no readable checkpoint.
std::string checksum_of_checkpoint_in(const std::filesystem::path& folder);

}  // namespace braid
