#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace braid {

// What a micro-batch of preference pairs has besides. Its sequences are packed as documents, with
// no padding between them, so its length differs from one micro-batch to the next. The tensors of
// shape [pairs, 2] have the chosen answer first.
struct PackedPairs {
  // int64, of the labels' shape: 2 * the pair's index, plus 1 if rejected. Padding has sequences().
  at::Tensor sequence_ids;
  at::Tensor
      reference;  // double [pairs, 2]: the answers' log-probabilities under the reference model
  at::Tensor pair_count;    // float scalar: the global batch's pairs, at least 1
  at::Tensor chosen_count;  // float scalar: its chosen answers' tokens, at least 1

  // The results of forward, which are zero but on the last stage's first tensor and context rank.
  at::Tensor log_probs;       // double [pairs, 2]
  at::Tensor answer_lengths;  // double [pairs, 2]; zeros for the pairs that fill a last batch

  int64_t sequences() const { return reference.numel(); }
};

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

  // No more labels are unmasked, so a Loss needs logits for no more tokens. 0: all may be.
  int64_t max_labels = 0;

  std::optional<PackedPairs> pairs;
};

}  // namespace braid
