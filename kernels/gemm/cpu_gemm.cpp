#include "kernels/gemm/cpu_gemm.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include <array>
#include <atomic>
#include <cstring>
#include <deque>
#include <utility>
#include <vector>

#include "kernels/cpu/panel.h"
#include "kernels/cpu/tasks.h"
#include "utils/integers.h"

namespace braid::cpu {
namespace {

// A block of the right operand fills half of L2, and six rows of the left a fifth of L1.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockWidth = 256;
constexpr int64_t kBandRows = 16 * kTileRows;

// Padded by a cache line, so that panels that are read together fall in different cache sets.
constexpr int64_t kPanelStride = (kBlockDepth + 1) * kPanelWidth;
constexpr int64_t kBlockSize = kBlockWidth / kPanelWidth * kPanelStride;

// Likewise for the tiles of a packed band, which are written together.
constexpr int64_t kBandDepth = kBlockDepth + 8;

Matrix matrix_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {tensor.const_data_ptr<float>(), tensor.stride(0), tensor.stride(1)};
}

// A tile of the output, filled in steps that threads may share: each is one band of rows at one
// block of k. A band's blocks are added in order, so the result does not depend on the threads.
struct Rectangle {
  Rectangle(Interval row_range, Interval column_range)
      : rows(row_range), columns(column_range), blocks_added(divide_up(rows.size(), kBandRows)) {}

  Interval rows;
  Interval columns;
  std::vector<std::atomic<int>> blocks_added;  // to each band
  std::atomic<int64_t> steps_taken = 0;
};

// One thread's work on rectangles of the output.
class GemmWorker {
 public:
  GemmWorker(const GemmArgs& args, Matrix addend)
      : left_(matrix_of(args.left.values)),
        right_(matrix_of(args.right.values)),
        addend_(addend),
        output_(args.output.data_ptr<float>()),
        output_stride_(args.output.stride(0)),
        depth_(args.left.values.size(1)),
        scratch_(at::empty({kBlockSize + kBandDepth * kBandRows}, at::kFloat)),
        panels_(scratch_.data_ptr<float>()),
        band_(panels_ + kBlockSize) {}

  // Returns once all steps are claimed, though another thread may still be running one.
  void fill(Rectangle& part) const {
    const int64_t bands = std::ssize(part.blocks_added);
    const int64_t steps = bands * divide_up(depth_, kBlockDepth);
    int packed = -1;
    for (int64_t step = part.steps_taken++; step < steps; step = part.steps_taken++) {
      const auto block = static_cast<int>(step / bands);
      const Interval depth{block * kBlockDepth, std::min((block + 1) * kBlockDepth, depth_)};
      if (std::exchange(packed, block) != block) pack_panels(depth, part.columns);
      std::atomic<int>& added = part.blocks_added[step % bands];
      for (int seen = added; seen < block; seen = added) added.wait(seen);
      const int64_t top = part.rows.begin + step % bands * kBandRows;
      multiply_band({top, std::min(top + kBandRows, part.rows.end)}, depth, part.columns);
      ++added;
      added.notify_all();
    }
  }

 private:
  // Packs the right operand in 16 x 16 squares, in memory order, prefetching the next lines.
  void pack_panels(Interval depth, Interval columns) const {
    if (columns.size() % kPanelWidth != 0) std::fill_n(panels_, kBlockSize, 0.0F);
    const bool by_rows = right_.column_stride == 1;
    const int64_t lines = by_rows ? depth.size() : columns.size();
    const int64_t length = by_rows ? columns.size() : depth.size();
    const Matrix block = right_.from(depth.begin, columns.begin);
    const Matrix stored = by_rows ? block : block.transposed();
    for (int64_t line = 0; line < lines; line += kPanelWidth) {
      for (int64_t along = 0; along < length; along += kPanelWidth) {
        for (int64_t i = line + kPanelWidth; i < std::min(line + 2 * kPanelWidth, lines); ++i)
          prefetch_l2(stored.at(i, along));
        const int64_t k = by_rows ? line : along;
        const int64_t j = by_rows ? along : line;
        copy_matrix(block.from(k, j), std::min(kPanelWidth, depth.size() - k),
                    std::min(kPanelWidth, columns.size() - j),
                    panels_ + j / kPanelWidth * kPanelStride + k * kPanelWidth, kPanelWidth);
      }
    }
  }

  // For a column-major left operand, whose tiles would each touch hundreds of cache lines.
  void pack_band(Interval rows, Interval depth) const {
    constexpr int64_t kLinesAhead = 8;
    const int64_t whole = rows.size() / kTileRows * kTileRows;
    for (int64_t k = 0; k < depth.size(); ++k) {
      const float* const column = left_.at(rows.begin, depth.begin + k);
      for (int64_t i = 0; i < rows.size() && k + kLinesAhead < depth.size(); i += kPanelWidth) {
        __builtin_prefetch(column + kLinesAhead * left_.column_stride + i);
      }
      for (int64_t i = 0; i < whole; i += kTileRows) {
        std::memcpy(band_ + i * kBandDepth + k * kTileRows, column + i, kTileRows * sizeof(float));
      }
      std::copy(column + whole, column + rows.size(), band_ + whole * kBandDepth + k * kTileRows);
    }
  }

  // The left operand's cache lines to prefetch during the tiles of row `top`: the next tiles' or,
  // where bands are packed, a share of the next band's.
  Matrix lines_ahead(Interval band, int64_t top, Interval depth) const {
    if (left_.column_stride == 1)
      return {left_.at(top + kTileRows, depth.begin), left_.row_stride, kPanelWidth};
    const int64_t k = depth.begin + (top - band.begin) / kTileRows * kPanelWidth;
    return {left_.at(band.end, k), kPanelWidth, left_.column_stride};
  }

  void multiply_band(Interval rows, Interval depth, Interval columns) const {
    const bool packs = left_.column_stride != 1;
    if (packs) pack_band(rows, depth);
    const Matrix addend = depth.begin == 0 ? addend_ : Matrix{output_, output_stride_};
    for (int64_t i = rows.begin; i < rows.end; i += kTileRows) {
      const int64_t whole = columns.size() / kPanelWidth;
      PanelGemm tile{.rows = std::min(kTileRows, rows.end - i),
                     .depth = depth.size(),
                     .left = packs ? Matrix{band_ + (i - rows.begin) * kBandDepth, 1, kTileRows}
                                   : left_.from(i, depth.begin),
                     .output_stride = output_stride_,
                     .panels = whole,
                     .panel_stride = kPanelStride,
                     .ahead = lines_ahead(rows, i, depth)};
      const auto from_panel = [&](int64_t panel) -> const PanelGemm& {
        const int64_t j = columns.begin + panel * kPanelWidth;
        tile.panel = {panels_ + panel * kPanelStride, kPanelWidth};
        tile.output = output_ + i * output_stride_ + j;
        if (addend.data != nullptr) tile.addend = addend.from(i, j);
        return tile;
      };
      panel_gemm(from_panel(0));
      if (const int64_t rest = columns.size() % kPanelWidth; rest > 0)
        multiply_edge(from_panel(whole), rest);
    }
  }

  static void multiply_edge(const PanelGemm& tile, int64_t width) {
    std::array<float, kTileRows * kPanelWidth> sums{};
    if (tile.addend.data != nullptr)
      copy_matrix(tile.addend, tile.rows, width, sums.data(), kPanelWidth);
    const Matrix whole{sums.data(), kPanelWidth};
    panel_gemm({tile.rows, tile.depth, tile.left, tile.panel, sums.data(), kPanelWidth, whole});
    copy_matrix(whole, tile.rows, width, tile.output, tile.output_stride);
  }

  Matrix left_;
  Matrix right_;
  Matrix addend_;
  float* output_;
  int64_t output_stride_;
  int64_t depth_;
  at::Tensor scratch_;
  float* panels_;
  float* band_;
};

// Each split of the rows repacks the right operand, so rows are split only to occupy all threads.
std::deque<Rectangle> cut_output(int64_t rows, int64_t columns) {
  const int64_t across = divide_up(columns, kBlockWidth);
  const int64_t width = round_up(divide_up(columns, across), kPanelWidth);
  const int64_t cuts = divide_up(at::get_num_threads(), across);
  const int64_t height = std::max(round_up(divide_up(rows, cuts), kTileRows), kBandRows / 2);
  std::deque<Rectangle> parts;
  for (int64_t top = 0; top < rows; top += height) {
    for (int64_t begin = 0; begin < columns; begin += width) {
      parts.emplace_back(Interval{top, std::min(top + height, rows)},
                         Interval{begin, std::min(begin + width, columns)});
    }
  }
  return parts;
}

}  // namespace

void gemm(const GemmArgs& args) {
  const int64_t rows = args.output.size(0);
  const int64_t columns = args.output.size(1);
  at::Tensor addend = args.addend;
  if (args.bias.defined()) {
    addend = addend.defined() ? addend.add(args.bias) : args.bias.expand({rows, columns});
  }
  // Parts need not divide evenly among the threads, and cores differ in speed. So each part is
  // queued twice, and an idle thread helps with an unfinished one.
  std::deque<Rectangle> parts = cut_output(rows, columns);
  parallel_tasks(2 * std::ssize(parts), [&]() -> Worker {
    return [&, worker = GemmWorker(args, matrix_of(addend))](int64_t task) {
      worker.fill(parts[task % parts.size()]);
    };
  });
}

}  // namespace braid::cpu
