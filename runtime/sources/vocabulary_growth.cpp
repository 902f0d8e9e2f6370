#include "runtime/sources/vocabulary_growth.h"

namespace braid {

SavedModel with_vocabulary(SavedModel saved, int64_t vocab) {
  if (vocab <= saved.model.vocab) return saved;
  for (auto& [name, tensor] : saved.manifest.index.tensors) {
    const bool has_a_row_per_token =
        name.ends_with("/embedding.tokens") || name.ends_with("/head.output");
    if (!has_a_row_per_token || tensor.shape != Shape{saved.model.vocab, saved.model.hidden})
      continue;
    // Islands and the outer optimizer have weights too, under a prefix.
    tensor.growth = {saved.model.vocab, name.find(weights_name("")) != std::string::npos};
    tensor.shape.front() = vocab;
  }
  saved.model.vocab = vocab;
  return saved;
}

}  // namespace braid
