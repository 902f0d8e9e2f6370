#pragma once

#include <ATen/core/Tensor.h>

namespace braid {

// One micro-batch. Every stage and tensor rank of a data replica has the same one. All of it is on
// the device, so nothing in a step has to ask the host. Context ranks are given the same one too,
// and their layers see only the tokens that they hold (see context/zigzag.h).
struct Batch {
  at::Tensor tokens;            // int64 [samples, sequence]
  at::Tensor labels;            // int64 [samples, sequence]; a negative one is left out of the loss
  at::Tensor positions;         // int64 [samples, sequence]: from 0 in each isolated document
  at::Tensor sample_positions;  // int64 [samples, sequence]: from 0 in each sample
  at::Tensor sample_ids;        // int64 [samples]: places in the run's order of samples
  at::Tensor step;              // int64 scalar
  at::Tensor token_count;  // float scalar: the labels that count in the global batch, at least 1

  // int32 [documents + 1]: where each begins among all the samples' tokens, and then their end.
  // Each sample begins one, and attention stays within one. Undefined: each sample is one.
  at::Tensor cu_seqlens;

  // The same on the host, which saves context ranks from waiting for the device. It may be left
  // undefined. Where a layer has only a part of each sample, this still describes the whole ones.
  at::Tensor host_cu_seqlens;
};

}  // namespace braid
