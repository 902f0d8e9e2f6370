#pragma once

#include "runtime/checkpoint/safetensors.h"
#include "runtime/checkpoint/tensor_index.h"
#include "runtime/model/architecture.h"

namespace braid {

// Carried tensors are those that Braid does not train: a vision tower's, or a multi-token
// prediction layer's. They pass from the import through checkpoints to an export, under this name
// in an index.
inline std::string carried_name(const std::string& tensor) { return "carried/" + tensor; }

// By their names in the Hugging Face folder.
std::vector<TensorEntry> carried_tensors(const TensorIndex& index);

// The outermost modules that hold only those, such as model.visual.
std::vector<std::string> carried_modules(const TensorIndex& index);

// Indexes a Hugging Face folder's safetensors under Braid's names. Reads only headers, and a tied
// embedding that is stored twice. Throws InputError unless they hold exactly `model`'s tensors,
// besides carried ones.
TensorIndex index_hugging_face_weights(const std::filesystem::path& folder,
                                       const ModelConfig& model);

}  // namespace braid
