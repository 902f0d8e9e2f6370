#pragma once

#include "kernels/attention/rotary.h"

// QK norm, as in Qwen3: an RMSNorm of each query and key head of packed QKV, followed by RoPE.
namespace braid {

struct QkNormArgs {
  GqaHeads heads;
  at::Tensor query_weight;  // these two are [size]
  at::Tensor key_weight;
  double eps;
  RopeArgs rope;          // must have a table
  float gain_offset = 0;  // as in NormWeights
};

struct QkNormSaved {
  at::Tensor input;  // [rows, (queries + keys) * size]
  at::Tensor rstd;   // float [rows, queries + keys]
};

// In place on `packed`.
QkNormSaved qk_norm_and_rope(Kernels kernels, const at::Tensor& packed, const QkNormArgs& args);

struct QkNormGradients {
  QkvGradients qkv;
  at::Tensor query_weight;  // these two are float, and accumulated
  at::Tensor key_weight;
};

// As pack_qkv_gradients(), and also backward through the norms.
at::Tensor qk_norm_and_rope_backward(Kernels kernels, const QkNormGradients& gradients,
                                     const QkNormSaved& saved, const QkNormArgs& args,
                                     const Epilogue& epilogue = {});

}  // namespace braid
