#include "runtime/hugging_face/block_fp8.h"

#include <ATen/ops/arange.h>

#include "runtime/checkpoint/tensor_index.h"

namespace braid {
namespace {

// `part` is of the stored matrix.
at::Tensor dequantized(const StoredMatrix& matrix, const Box& part, BlockSize block) {
  const Interval rows = part.sides[0];
  const Interval columns = part.sides[1];
  at::Tensor values =
      read_rows(matrix.values, rows).slice(1, columns.begin, columns.end).to(at::kFloat);
  if (!matrix.scales) return values;
  const auto blocks_of = [&](int side) {
    return at::arange(part.sides[side].begin, part.sides[side].end).div(block.at(side), "trunc");
  };
  const at::Tensor scales = read_rows(*matrix.scales, {0, divide_up(rows.end, block[0])});
  return values.mul_(scales.index_select(1, blocks_of(1)).index_select(0, blocks_of(0)));
}

// In bands of stored rows, which bound the temporaries.
void copy_dequantized(const StoredMatrix& matrix, const TensorSlice& target, BlockSize block) {
  const Box common = matrix.box.intersect(target.box);
  Box part = common;
  const int64_t first = matrix.box.sides[0].begin;
  part.sides[0] = {common.sides[0].begin - first, common.sides[0].end - first};
  at::Tensor place = target.part(common).values;
  if (matrix.transposed) {
    std::ranges::reverse(part.sides);
    place = place.t();
  }
  const Interval rows = part.sides[0];
  const int64_t most = divide_up(kSliceElements, matrix.values.located.entry.shape[1]);
  for (int64_t row = rows.begin; row < rows.end; row += most) {
    part.sides[0] = rows.intersect({row, row + most});
    place.narrow(0, row - rows.begin, part.sides[0].size()).copy_(dequantized(matrix, part, block));
  }
}

}  // namespace

std::optional<BlockSize> fp8_block_size(const Json& quantization) {
  if (!quantization.is_object() || quantization.value("quant_method", Json()) != "fp8") return {};
  const Json size = quantization.value("weight_block_size", Json{128, 128});
  const auto is_side = [](const Json& side) {
    return side.is_number_integer() && side > 0 && side <= INT32_MAX;
  };
  if (!size.is_array() || size.size() != 2 || !std::ranges::all_of(size, is_side)) return {};
  return size.get<BlockSize>();
}

std::function<void(const TensorSlice&)> block_fp8_reader(std::vector<StoredMatrix> matrices,
                                                         BlockSize block) {
  const auto all = std::make_shared<const std::vector<StoredMatrix>>(std::move(matrices));
  return [all, block](const TensorSlice& target) {
    const Interval rows = target.box.sides[0];
    auto matrix = std::ranges::partition_point(
        *all, [&](const StoredMatrix& one) { return one.box.sides[0].end <= rows.begin; });
    for (; matrix != all->end() && matrix->box.sides[0].begin < rows.end; ++matrix)
      copy_dequantized(*matrix, target, block);
  };
}

}  // namespace braid
