#pragma once

#include "runtime/checkpoint/tensor_index.h"
#include "runtime/model/architecture.h"

namespace braid {

// A Hugging Face folder's weights, under Braid's names. It reads only the files' headers, and a
// tied table that is there twice. Throws InputError unless they hold exactly `model`'s tensors.
TensorIndex index_hugging_face_weights(const std::filesystem::path& folder,
                                       const ModelConfig& model);

}  // namespace braid
