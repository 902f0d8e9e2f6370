#pragma once

#include "runtime/data/datasets.h"
#include "runtime/hugging_face/tokenizer.h"

// Between the tokenizer that made the data and the model's.
namespace braid {

// What a run's checkpoints carry: the `chosen` tokenizer, or else that of its `weights`, or else
// the data's; with the tokens that the data has added, and the template and stop tokens of its
// conversations. Either may have no vocabulary. The model's own files are those of `weights`.
// Only fresh weights, of `fresh_vocab` rows, take the tokenizer of bytes from text.
Tokenizer tokenizer_of_run(const Tokenizer& weights, const Tokenizer& chosen, const Datasets& data,
                           std::optional<int64_t> fresh_vocab);

// Throws InputError if some of the data is from another tokenizer than `model`, or than the rest.
void check_tokenizer(const Datasets& data, const Tokenizer& model);

// What may be amiss, but cannot be shown to be.
std::vector<std::string> tokenizer_warnings(const Datasets& data, const Tokenizer& model,
                                            int64_t vocab);

}  // namespace braid
