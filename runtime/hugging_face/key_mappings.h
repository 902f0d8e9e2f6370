#pragma once

#include "runtime/model/architecture.h"
#include "utils/json_text.h"

namespace braid {

// Maps a key of transformers' config.json to Braid's.
struct KeyMapping {
  std::string theirs;
  std::string ours;    // within `model`
  Json default_value;  // transformers' default
};

// The transformers class, as "LlamaForCausalLM".
const char* class_name_of(Family family);

std::vector<KeyMapping> key_mappings_of(Family family);

}  // namespace braid
