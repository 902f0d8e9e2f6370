#pragma once

#include <ATen/core/Tensor.h>

namespace braid {

// One micro-batch, on the device, so that a step needs no host sync. All stages, tensor ranks and
// context ranks of a data replica get the same one; under context parallelism, layers see only
// their context_shard() of it.
struct Batch {
  at::Tensor tokens;            // int64 [samples, sequence]
  at::Tensor labels;            // int64 [samples, sequence]; a negative one is left out of the loss
  at::Tensor positions;         // int64 [samples, sequence]: from 0 in each isolated document
  at::Tensor sample_positions;  // int64 [samples, sequence]: from 0 in each sample
  at::Tensor sample_ids;        // int64 [samples]: indices in the run's sample order
  at::Tensor step;              // int64 scalar
  at::Tensor token_count;       // float scalar: the global batch's unmasked labels, at least 1

  // int32 [documents + 1], for varlen attention: each document's offset in the flattened tokens,
  // then the end. BatchLoader builds it. Every sample starts a document; if undefined, just one.
  // On a GPU it may end in empty documents, which keep its size the same from step to step.
  at::Tensor cu_seqlens;

  // An optional host copy, which saves context parallelism a device sync. In a context_shard() it
  // still describes the whole samples.
  at::Tensor host_cu_seqlens;

  // No document is longer. It sizes attention's launches on a GPU; 0 is the sequence length.
  int64_t max_seqlen = 0;
};

}  // namespace braid
