#pragma once

#include <cstdint>

// Which GPU attention back end (cuDNN, FlashAttention) supports which shapes. Both need bfloat16.
namespace braid {

enum class AttentionBackend : uint8_t { automatic, cudnn, flash, reference };

constexpr bool supports_gpu_attention(int64_t head_size, int64_t sequence_length) {
  return head_size % 8 == 0 && head_size <= 256 && sequence_length > 1;
}

// `capability` is 90 for sm90. Cards with under 100 KiB of shared memory per block lack
// FlashAttention's backward for some head sizes: PyTorch's sdp_utils.cpp.
constexpr bool supports_flash(int capability, int64_t head_size) {
  const bool is_small = capability == 86 || capability == 89 || capability / 10 == 12;
  return !is_small || head_size <= 192 || head_size > 224;
}

// Where PyTorch, too, prefers cuDNN. Elsewhere flash attention is faster.
constexpr bool prefers_cudnn(int capability, int64_t cudnn_version, int64_t head_size) {
  return cudnn_version > 91500 && head_size <= 128 &&
         (capability == 90 || capability == 100 || capability == 103);
}

// Without a causal mask, cuDNN's backward can give NaN if the last tile of keys is partial. That
// depends on the values, so the KernelVerifier would miss it: PyTorch's issue 196678.
constexpr bool supports_cudnn(bool is_causal, int64_t keys) { return is_causal || keys % 128 == 0; }

}  // namespace braid
