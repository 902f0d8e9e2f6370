#include "kernels/cpu/blocked_gemm.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <utility>
#include <vector>

#include "kernels/cpu/tasks.h"
#include "utils/integers.h"

// A block of the right operand is packed to stay in L2. Each band of the left's rows is packed in
// turn and multiplied by it, while the next band is prefetched.
namespace braid::cpu {
namespace {

// Padding spreads what is read or written together over the cache's sets.
constexpr int64_t kPadding = 16;

// A part of the output, filled in steps that threads may share: each is one band of rows at one
// block of K. A band's blocks are added in order, so the result does not depend on the threads.
struct Rectangle {
  Rectangle(Interval row_range, Interval column_range)
      : rows(row_range), columns(column_range), blocks_added(divide_up(rows.size(), kBandRows)) {}

  Interval rows;
  Interval columns;
  std::vector<std::atomic<int>> blocks_added;  // to each band
  std::atomic<int64_t> steps_taken = 0;
};

// In a virtual machine, sysconf takes tens of microseconds.
int64_t l2_bytes() {
  static const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes;
}

// The sizes of the right operand's blocks. Only the depth affects the bits.
struct Blocking {
  Blocking(const BlockedGemm& args, const Microkernel& microkernel)
      : per_word(microkernel.takes_pairs ? 2 : 1),
        // A column-major left operand costs more to pack, which a wider block spreads further.
        depth(even_part(args.depth, (args.left.is_row_major() ? 384 : 256) * per_word, kPadding)) {
    const int64_t half_of_l2 = std::max<int64_t>(l2_bytes(), 512 << 10) / 2;
    const int64_t fitting = half_of_l2 / (depth / per_word * int64_t{sizeof(float)});
    width = even_part(args.columns, fitting, microkernel.columns);
  }

  static int64_t even_part(int64_t whole, int64_t most, int64_t multiple) {
    return round_up(divide_up(whole, divide_up(whole, most)), multiple);
  }

  int64_t per_word;
  int64_t depth;
  int64_t width;
};

Lookahead lines_of(Matrix matrix, int64_t rows, int64_t columns) {
  if (!matrix.is_row_major()) return lines_of(matrix.transposed(), columns, rows);
  return {matrix.at(0, 0), columns * matrix.element_size(),
          matrix.row_stride * matrix.element_size(), rows};
}

// One thread's work on rectangles of the output.
class GemmWorker {
 public:
  GemmWorker(const BlockedGemm& args, const Microkernel& microkernel, const Blocking& blocking)
      : args_(args),
        microkernel_(microkernel),
        blocking_(blocking),
        words_(blocking.depth / blocking.per_word),
        right_size_(blocking.width / microkernel.columns * stride_for(microkernel.columns)),
        scratch_(right_size_ + kBandRows * stride_for(1)),
        right_{scratch_.data(), microkernel.columns, stride_for(microkernel.columns),
               microkernel.takes_pairs},
        left_{scratch_.data() + right_size_, kBandRows, 0, microkernel.takes_pairs} {}

  // Returns once all steps are claimed, though another thread may still be running one.
  void fill(Rectangle& part) const {
    const int64_t bands = std::ssize(part.blocks_added);
    const int64_t steps = bands * divide_up(args_.depth, blocking_.depth);
    int packed = -1;
    for (int64_t step = part.steps_taken++; step < steps; step = part.steps_taken++) {
      const auto block = static_cast<int>(step / bands);
      const Interval depth = depth_of(block);
      if (std::exchange(packed, block) != block) {
        pack_panels(args_.right.from(depth.begin, part.columns.begin), depth.size(),
                    part.columns.size(), right_);
      }
      const Band band = pack_left(band_of(part, step), depth);
      const Interval next_rows = band_of(part, step + 1);
      const Interval next_depth = depth_of((step + 1) / bands);
      const Lookahead next = lines_of(args_.left.from(next_rows.begin, next_depth.begin),
                                      next_rows.size(), next_depth.size());
      std::atomic<int>& added = part.blocks_added[step % bands];
      for (int seen = added; seen < block; seen = added) added.wait(seen);
      multiply_band(band, depth, part.columns, step + 1 < steps ? next : Lookahead());
      ++added;
      added.notify_all();
    }
  }

 private:
  // Some of the left operand's rows, as the microkernel reads them.
  struct Band {
    Interval rows;
    const float* words;
    int64_t row_stride;
  };

  int64_t stride_for(int64_t width) const { return words_ * width + kPadding; }

  Interval depth_of(int64_t block) const {
    return {block * blocking_.depth, std::min((block + 1) * blocking_.depth, args_.depth)};
  }

  static Interval band_of(const Rectangle& part, int64_t step) {
    const int64_t top = part.rows.begin + step % std::ssize(part.blocks_added) * kBandRows;
    return {top, std::min(top + kBandRows, part.rows.end)};
  }

  // A tile of an odd number of rows gets a row of zeros.
  Band pack_left(Interval rows, Interval depth) const {
    const Matrix source = args_.left.from(rows.begin, depth.begin);
    if (!source.is_row_major() || left_.has_pairs) {
      pack_panels(source.transposed(), depth.size(), rows.size(), left_);
      return {rows, left_.data, 1};
    }
    if (!source.is_bf16 && rows.size() % 2 == 0 && source.row_stride > 1)
      return {rows, static_cast<float*>(source.data), source.row_stride};
    const int64_t stride = stride_for(1);
    copy_matrix(source, rows.size(), depth.size(), {left_.data, stride});
    if (rows.size() % 2 == 1) std::fill_n(left_.data + rows.size() * stride, stride, 0.0F);
    return {rows, left_.data, stride};
  }

  void multiply_band(const Band& band, Interval depth, Interval columns, Lookahead ahead) const {
    const Matrix addend = depth.begin == 0 ? args_.addend : args_.output;
    for (int64_t i = band.rows.begin; i < band.rows.end; i += kTileRows) {
      const int64_t height = std::min(kTileRows, band.rows.end - i);
      Tile tile{.rows = round_up(height, 2),
                .depth = divide_up(depth.size(), blocking_.per_word),
                .left = band.words + (i - band.rows.begin) * band.row_stride,
                .left_row_stride = band.row_stride,
                .right = right_.data,
                .output_stride = args_.output.row_stride,
                .addend_stride = addend.row_stride};
      for (int64_t j = columns.begin; j < columns.end; j += microkernel_.columns) {
        tile.output = reinterpret_cast<float*>(args_.output.at(i, j));
        if (addend.data != nullptr) tile.addend = reinterpret_cast<float*>(addend.at(i, j));
        const int64_t width = std::min(microkernel_.columns, columns.end - j);
        tile.columns = round_up(width, kColumnStep);
        if (height == tile.rows && width == tile.columns) {
          microkernel_.run(tile, ahead);
        } else {
          multiply_edge(tile, height, width, ahead);
        }
        tile.right += right_.stride;
      }
    }
  }

  void multiply_edge(const Tile& edge, int64_t height, int64_t width, Lookahead& ahead) const {
    std::array<float, kTileRows * kMaxTileColumns> sums{};
    Tile whole = edge;
    whole.addend = whole.output = sums.data();
    whole.addend_stride = whole.output_stride = microkernel_.columns;
    for (int64_t i = 0; i < height && edge.addend != nullptr; ++i)
      std::copy_n(edge.addend + i * edge.addend_stride, width, &sums[i * whole.output_stride]);
    microkernel_.run(whole, ahead);
    for (int64_t i = 0; i < height; ++i)
      std::copy_n(&sums[i * whole.output_stride], width, edge.output + i * edge.output_stride);
  }

  const BlockedGemm& args_;
  const Microkernel& microkernel_;
  const Blocking& blocking_;
  int64_t words_;  // of K in a block
  int64_t right_size_;
  Scratch scratch_;
  Panels right_;
  Panels left_;
};

// Each split of the rows repacks the right operand, so rows are split only to occupy all threads.
std::deque<Rectangle> cut_output(int64_t rows, int64_t columns, int64_t width) {
  const int64_t cuts = divide_up(thread_count(), divide_up(columns, width));
  const int64_t height = round_up(divide_up(rows, cuts), kBandRows);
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

void blocked_gemm(const BlockedGemm& args, const Microkernel& microkernel) {
  const Blocking blocking(args, microkernel);
  // Parts need not divide evenly among the threads, and cores differ in speed. So each part is
  // queued twice, and an idle thread helps with an unfinished one.
  std::deque<Rectangle> parts = cut_output(args.rows, args.columns, blocking.width);
  parallel_tasks(2 * std::ssize(parts), [&]() -> Worker {
    return [&, worker = GemmWorker(args, microkernel, blocking)](int64_t task) {
      worker.fill(parts[task % parts.size()]);
    };
  });
}

}  // namespace braid::cpu
