#include "runtime/hugging_face/stacked_experts.h"

#include <ATen/ops/empty.h>

#include <cmath>

namespace braid {
namespace {

at::Tensor read_expert(const TensorInFile& stacked, int64_t expert) {
  return read_rows(stacked, {expert, expert + 1})[0];
}

// A block is 32 E2M1 values, low nibble first, times an E8M0 scale. bf16 holds each exactly.
at::Tensor decode_mxfp4(const at::Tensor& blocks, const at::Tensor& scales) {
  constexpr std::array<float, 16> kE2m1{0,     .5,  1,  1.5,  2,  3,  4,  6,
                                        -0.0F, -.5, -1, -1.5, -2, -3, -4, -6};
  constexpr int kScaleBias = 127;
  at::Tensor values = at::empty({scales.size(0), scales.size(1) * kMxfp4Block}, at::kFloat);
  const uint8_t* pair = blocks.const_data_ptr<uint8_t>();
  auto* value = values.data_ptr<float>();
  for (const uint8_t exponent : std::span(scales.const_data_ptr<uint8_t>(), scales.numel())) {
    const float scale = std::ldexp(1.0F, exponent - kScaleBias);
    for (int64_t i = 0; i < kMxfp4Block / 2; ++i, ++pair) {
      *value++ = scale * kE2m1[*pair & 0xF];
      *value++ = scale * kE2m1[*pair >> 4];
    }
  }
  return values;
}

}  // namespace

at::Tensor read_rows(const TensorInFile& tensor, Interval rows) {
  const TensorEntry& entry = tensor.located.entry;
  Shape shape = entry.shape;
  const int64_t row_bytes = entry.bytes() / std::exchange(shape.front(), rows.size());
  at::Tensor part = at::empty(shape, entry.dtype);
  InputFile(tensor.file)
      .read(tensor.located.offset + rows.begin * row_bytes,
            {static_cast<char*>(part.data_ptr()), part.nbytes()});
  return part;
}

std::function<void(const TensorSlice&)> stacked_experts_reader(HubTensor tensor,
                                                               TensorInFile values,
                                                               std::optional<TensorInFile> scales) {
  return [tensor = std::move(tensor), values = std::move(values),
          scales = std::move(scales)](const TensorSlice& target) {
    const int64_t each = tensor.whole.front() / tensor.experts;
    const Interval rows = target.box.sides.front();
    for (int64_t expert = rows.begin / each; expert * each < rows.end; ++expert) {
      at::Tensor part = read_expert(values, expert);
      if (scales) part = decode_mxfp4(part, read_expert(*scales, expert)).t();
      for (const TensorSlice& slice : tensor.slices_of(expert, part)) {
        const Box common = slice.box.intersect(target.box);
        if (common.volume() > 0) target.part(common).values.copy_(slice.part(common).values);
      }
    }
  };
}

}  // namespace braid
