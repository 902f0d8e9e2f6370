#pragma once

#include <deque>

#include "runtime/model/block.h"
#include "runtime/model/embedding.h"

namespace braid {

// The whole model on one device, without gradients, and the keys and values of one sequence.
class Decoder {
 public:
  // `mesh` is of one rank, and must outlive it. The cache has room for the model's sequence_length.
  // The weights are zero until they are loaded.
  Decoder(const Architecture& model, const Mesh& mesh, at::ScalarType dtype);

  const ParameterSet& parameters() const { return parameters_; }

  int64_t capacity() const { return capacity_; }
  int64_t length() const { return length_; }
  void forget() { length_ = 0; }

  // Appends the tokens, for which there must be room. Returns float [rows, vocab], on the CPU: the
  // logits after each of the last `rows` of them.
  at::Tensor extend(std::span<const int64_t> tokens, int64_t rows);

 private:
  GlobalMemoryBuffer scratch_;
  ParameterSet parameters_;
  LayerContext context_;
  Embedding embedding_;
  std::deque<Block> blocks_;
  std::vector<KeyValueCache> caches_;
  Norm norm_;
  const Parameter& output_;
  int64_t capacity_;
  int64_t length_ = 0;
};

}  // namespace braid
