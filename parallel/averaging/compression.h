#pragma once

#include <ATen/core/Tensor.h>

#include "parallel/averaging/config.h"

// Lossy compression of finite floats: fp16, or 8-bit uniform or quantile quantisation, as in
// hivemind. Decompression does no arithmetic, so all devices get the same bits.
namespace braid {

// At least one. As in hivemind, an 8-bit part's table is not counted.
int64_t values_per_part(Compression compression, int64_t part_bytes);

// A multiple of four, so that concatenated parts stay aligned.
int64_t compressed_bytes(Compression compression, int64_t values);

// `bytes` holds compressed_bytes(). Neither direction synchronises with the device.
void compress(Compression compression, const at::Tensor& values, const at::Tensor& bytes);

// The result may be a view of `bytes`.
at::Tensor decompress(Compression compression, const at::Tensor& bytes, int64_t values);

}  // namespace braid
