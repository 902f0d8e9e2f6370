#pragma once

#include "runtime/model/architecture.h"
#include "utils/box.h"

namespace braid {

inline constexpr const char* kHubWeightsName = "model.safetensors";
inline constexpr const char* kHubIndexName = "model.safetensors.index.json";
inline constexpr const char* kHubHeadName = "lm_head.weight";

// A tensor of transformers' model, as a part of one of Braid's parameters.
struct HubTensor {
  std::string name;
  std::string parameter;
  Shape whole;      // the parameter's
  Box box;          // a fused matrix holds several of transformers'
  bool transposed;  // GPT-2's matrices are [inputs, outputs], as are Braid's experts' down ones

  Shape stored_shape() const;
};

// All of them, in the model's order, which starts with the token table. A tied head is not listed.
std::vector<HubTensor> hub_tensors(const ModelConfig& model);

}  // namespace braid
