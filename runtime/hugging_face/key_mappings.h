#pragma once

#include "runtime/model/architecture.h"
#include "utils/json_text.h"

namespace braid {

// A key that transformers and Braid both have.
struct KeyMapping {
  std::string theirs;
  std::string ours;    // within `model`
  Json default_value;  // what transformers takes if the key is absent
};

// As "LlamaForCausalLM".
const char* class_name_of(Family family);

std::vector<KeyMapping> key_mappings_of(Family family);

}  // namespace braid
