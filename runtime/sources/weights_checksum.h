#pragma once

#include "parallel/mesh.h"
#include "runtime/checkpoint/manifest.h"

namespace braid {

// Of all the values of the Hugging Face model in `folder`, as fp32: the same however its files are
// cut, and in any dtype that holds those values. The ranks that can open it share the reading, and
// it is empty if none can. All ranks must call.
std::string pretrained_checksum(const std::string& folder, const Mesh& mesh);

// Of the sizes, times and inodes of a folder's weight files, which spares reading them again. Empty
// if it has none.
std::string pretrained_stamp(const std::string& folder);

// Of a checkpoint's weights, from its manifest alone. Its copies have the same.
std::string checkpoint_checksum(const Manifest& manifest);

}  // namespace braid
