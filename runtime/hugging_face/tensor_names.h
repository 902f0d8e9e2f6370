#pragma once

#include "runtime/checkpoint/sharded_tensor.h"
#include "runtime/model/architecture.h"
#include "runtime/model/families/family_spec.h"

// Maps transformers' tensor names to Braid's parameters, for import and export.
namespace braid {

inline constexpr const char* kHubWeightsName = "model.safetensors";
inline constexpr const char* kHubIndexName = "model.safetensors.index.json";
inline constexpr const char* kHubHeadName = "lm_head.weight";

// A tensor of transformers' state dict, as a box of one of Braid's parameters.
struct HubTensor {
  std::string name;
  std::string parameter;
  Shape whole;      // the parameter's
  Box box;          // a fused matrix, such as QKV, holds several
  bool transposed;  // GPT-2's matrices and Braid's expert down projections are [in, out]

  // Above 0, it stacks that many experts' equal parts of the box, each perhaps transposed.
  int64_t experts = 0;
  bool is_interleaved = false;  // in a part, the gates and the values alternate

  Shape stored_shape() const;
  // It is float in every precision.
  bool is_buffer() const { return parameter.ends_with(".routing_bias"); }

  // Views of one expert's part of a stacked tensor, as slices of the parameter.
  std::vector<TensorSlice> slices_of(int64_t expert, const at::Tensor& part) const;
};

// The ways in which a folder may hold one parameter. An export has the first.
using HubForms = std::vector<std::vector<HubTensor>>;

// In model order, starting with the token embedding, and then the buffers. A tied head is not
// listed, nor are adapters.
std::vector<HubForms> hub_forms(const ModelConfig& model);

// The tensors of each parameter's first form.
std::vector<HubTensor> hub_tensors(const ModelConfig& model);

// A name of the language model's in a multimodal model, where `prefix` stands for "model.".
std::string wrapped_name(const std::string& name, const std::string& prefix);

// The reverse, for either of the wrapper's prefixes. Any other name is returned as it is.
std::string unwrapped_name(const std::string& name, const Wrapper& wrapper);

// Whether a tensor belongs to the multi-token prediction module.
bool is_of_mtp(const std::string& name, const ModelConfig& model);

// Whether a tensor or module belongs to one of the wrapper's other parts, such as its vision tower.
bool is_carried(const std::string& name, const Wrapper& wrapper);

}  // namespace braid
