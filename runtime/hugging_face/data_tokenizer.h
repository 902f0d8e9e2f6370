#pragma once

#include "runtime/data/datasets.h"
#include "runtime/hugging_face/tokenizer.h"

// Reconciles the data's tokenizer with the model's.
namespace braid {

// The tokenizer that a run's checkpoints store: `chosen`, or else that of `weights`, or else the
// data's; plus the data's added tokens, chat template and stop tokens. `weights` and `chosen` may
// lack a vocabulary. The model's config files come from `weights`. Only fresh weights, of
// `fresh_vocab` rows, get the byte tokenizer for text.
Tokenizer tokenizer_of_run(const Tokenizer& weights, const Tokenizer& chosen, const Datasets& data,
                           std::optional<int64_t> fresh_vocab);

// Throws InputError if any data's tokenizer conflicts with `model`, or with other data's.
void check_tokenizer(const Datasets& data, const Tokenizer& model);

// Suspected mismatches that cannot be proven.
std::vector<std::string> tokenizer_warnings(const Datasets& data, const Tokenizer& model,
                                            int64_t vocab);

}  // namespace braid
