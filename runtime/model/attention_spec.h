#pragma once

#include "kernels/attention/attention_op.h"
#include "runtime/model/families/traits.h"
#include "runtime/model/rope.h"

namespace braid {

// One block's attention. The layer, the context ranks, the KV cache, the FLOP count and the planner
// all read it.
struct AttentionSpec {
  AttentionOp op;  // with the whole model's heads. A window that hides nothing is 0
  bool has_sinks = false;
  QkNormKind qk_norm = QkNormKind::none;
  std::optional<Rope> rope;  // absent: positions are learned, or it has none (NoPE)
  bool gates_output = false;

  // With one tensor rank's heads. Ranks may share a KV head.
  AttentionOp local_op(int tensor_ranks) const {
    AttentionOp local = op;
    local.heads.queries /= tensor_ranks;
    local.heads.keys = (op.heads.keys + tensor_ranks - 1) / tensor_ranks;
    return local;
  }
};

}  // namespace braid
