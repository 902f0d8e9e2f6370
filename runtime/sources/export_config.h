#pragma once

#include "runtime/hugging_face/model_config.h"

namespace braid {

// Why transformers has no such model, if it has none. `model` is resolved.
std::optional<std::string> export_error(const ModelConfig& model);

// In the spellings of both transformers 4 and 5. `dtype` is torch's name for it, and `origin` is
// the config.json that the model came with, of which it keeps every key that training left true.
Json export_config(const ModelConfig& model, const std::string& dtype, const SortedJson& origin);

}  // namespace braid
