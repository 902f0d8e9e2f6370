#pragma once

#include "parallel/pass.h"
#include "parallel/pipeline/layer_spec.h"
#include "runtime/plan/cost/sublayer.h"

// The generic cost model of a layer, from its LayerSpec alone.
namespace braid::cost {

// Of one micro-batch. Forward's net_bytes include the layer's output; backward frees the layer's
// input and the gradient that it was given.
struct LayerCosts {
  Cost forward;
  Cost backward;
  Cost wgrad;           // if zero-bubble defers it; otherwise it is in backward
  BytesByName scratch;  // shared by the layers of a stage
  int64_t fp8_weights;  // bytes

  const Cost& of(Pass pass) const {
    if (pass == Pass::forward) return forward;
    return pass == Pass::backward ? backward : wgrad;
  }
};

// Reads the parameters in order, as residual branches:
// - A vector marked sequence_parallel, unless named *.bias, is a norm and starts a branch.
//   One named *.post_norm.weight ends its branch instead, and a *_latent_norm lies within one.
// - A matrix is a column-parallel, row-parallel or replicated linear layer, with an activation
//   after it unless it is row-parallel and ends the branch. Both save their inputs.
// - In the first branch of the model, the matrices are embedding tables.
// - LoRA's factors belong to the matrix before them.
// - FLOPs that these leave unexplained count as one more GEMM, with no memory.
// Recomputation applies to all layers but the first and the last. Throws unless the output is
// the loss or has the residual stream's size. `passes_gradient`: the layer before has a backward.
LayerCosts simulate_layer(const LayerSpec& spec, bool is_first, bool passes_gradient,
                          RankSimulator& sim);

}  // namespace braid::cost
