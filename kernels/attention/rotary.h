#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/attention/attention.h"
#include "kernels/epilogue.h"
#include "kernels/kernels.h"

// Rotary position embedding (RoPE), in the rotate-half layout of GPT-NeoX and Llama.
namespace braid {

// Float [positions, 2, pairs]: the cosines and sines of position * frequency, times
// `amplitude`. The angles are taken in double, and the table stays float in every precision.
at::Tensor rotary_table(int64_t positions, const std::vector<double>& frequencies, double amplitude,
                        at::Device device);

struct RopeArgs {
  at::Tensor table;       // undefined: no RoPE
  at::Tensor positions;   // int64, one for each row
  int64_t unrotated = 0;  // the channels at each head's end that partial RoPE leaves alone

  int64_t head_size() const { return 2 * table.size(-1) + unrotated; }
};

// Rotates the first `heads` heads of each row in place, pairing channels j and j + pairs.
void apply_rope(Kernels kernels, const at::Tensor& rows, int64_t heads, const RopeArgs& rope);

enum class RopeDirection : int8_t { forward = 1, backward = -1 };

// Latent attention's RoPE, in place, which leaves alone the first `rope.unrotated` channels of each
// head instead. `rows` are [tokens, heads * size], and may be strided. If it `interleaves`, it
// pairs channels 2j and 2j + 1.
void rotate_tails(Kernels kernels, const at::Tensor& rows, const RopeArgs& rope, bool interleaves,
                  RopeDirection direction = RopeDirection::forward);

// Packs dQ, dK and dV into the gradient of packed QKV, applying RoPE's backward to dQ and dK.
at::Tensor pack_qkv_gradients(Kernels kernels, const QkvGradients& gradients, const RopeArgs& rope,
                              const Epilogue& epilogue = {});

}  // namespace braid
