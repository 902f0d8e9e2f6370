#pragma once

#include "runtime/hugging_face/tokenizer.h"

namespace braid {

// The tokenizer's and generation's files of an export with this model_type. transformers 4 and 5
// both take its tokenizer.json as it is, and generation ends at every stop token.
std::map<std::string, std::string> exported_files(const Tokenizer& tokenizer,
                                                  const std::string& model_type);

// What to tell the user, if transformers would give other ids all the same.
std::optional<std::string> retokenizing_notice(const Tokenizer& tokenizer,
                                               const std::string& model_type);

}  // namespace braid
