#pragma once

#include "runtime/checkpoint/tensor_index.h"
#include "runtime/model/architecture.h"

namespace braid {

// Indexes a Hugging Face folder's safetensors under Braid's names. Reads only headers, and a tied
// embedding that is stored twice. Throws InputError unless they hold exactly `model`'s tensors.
TensorIndex index_hugging_face_weights(const std::filesystem::path& folder,
                                       const ModelConfig& model);

}  // namespace braid
