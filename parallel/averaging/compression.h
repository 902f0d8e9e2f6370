#pragma once

#include <ATen/core/Tensor.h>

#include "parallel/averaging/config.h"

// The forms in which a flat run of finite floats travels. Decompressing does no arithmetic, so
// any device gets the same bits from the same bytes.
namespace braid {

// As hivemind counts them, without the table that an 8-bit part also has. At least one.
int64_t values_per_part(Compression compression, int64_t part_bytes);

// A multiple of four, so that parts can lie end to end.
int64_t compressed_bytes(Compression compression, int64_t values);

// `bytes` has that size. Neither of these two waits for the device.
void compress(Compression compression, const at::Tensor& values, const at::Tensor& bytes);

// The result may be a view of `bytes`.
at::Tensor decompress(Compression compression, const at::Tensor& bytes, int64_t values);

}  // namespace braid
