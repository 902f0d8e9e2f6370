#pragma once

#include "kernels/fused/math.h"
#include "kernels/fused/strips.h"

// The fused kernels of kernels/deltanet/causal_conv.h. A row is a token.
namespace braid::fused {

struct ConvOperands {
  const Element* input;
  const Element* history;  // may be null
  const float* weight;     // [taps, width], from the token's own tap back
  const int64_t* positions;
  int64_t input_stride;
  int length;
  int width;
  int taps;

  // The earlier tokens that one token sees.
  struct Window {
    int64_t row;
    int64_t history_end;  // the row past its sequence's history
    int token;
    int reach;
  };

  BRAID_HOST_DEVICE Window window_of(int64_t row) const {
    const auto token = static_cast<int>(row % length);
    const int most = history != nullptr || token >= taps - 1 ? taps - 1 : token;
    return {row, (row / length + 1) * (taps - 1), token,
            positions[row] < most ? static_cast<int>(positions[row]) : most};
  }

  template <class L>
  BRAID_HOST_DEVICE L::Floats earlier(const Window& window, int back, int column) const {
    return back <= window.token
               ? L::load(input, (window.row - back) * input_stride + column)
               : L::load(history, (window.history_end + window.token - back) * width + column);
  }

  template <class L>
  BRAID_HOST_DEVICE L::Floats convolve(const Window& window, int column) const {
    typename L::Floats sum{};
    for (int back = 0; back <= window.reach; ++back) {
      const auto x = earlier<L>(window, back, column);
      const auto w = L::load(weight, int64_t{back} * width + column);
      sum = L::map([&](int k) { return sum[k] + w[k] * x[k]; });
    }
    return sum;
  }
};

struct CausalConv {
  ConvOperands in;
  Element* output;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const ConvOperands::Window window = in.window_of(row);
    lane.for_packs(in.width, [&](int column) {
      const auto sum = in.convolve<L>(window, column);
      // Apart from the product, or GCC branches on the sigmoid's bounds and does not vectorise.
      const auto share = L::map([&](int k) { return sigmoid(sum[k]); });
      L::store(output, row * in.width + column, [&](int k) { return sum[k] * share[k]; });
    });
  }
};

// Backward through the SiLU, in place, and the weight's gradient.
struct CausalConvWgrad {
  ConvOperands in;
  Strips strips;
  Element* gradient;
  float* sums;  // [strips, taps, width], zeroed

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    strips.for_rows(team, [&](const StripRow& row) {
      const ConvOperands::Window window = in.window_of(row.first.row);
      row.for_packs(lane, [&](const PackCoord& coord) { add_pack<L>(window, coord); });
    });
  }

  template <class L>
  BRAID_HOST_DEVICE void add_pack(const ConvOperands::Window& window,
                                  const PackCoord& coord) const {
    const auto sum = in.convolve<L>(window, coord.column);
    const auto dy = L::load(gradient, coord.row * in.width + coord.column);
    const auto of_sum = L::map([&](int k) { return dy[k] * silu_slope(sum[k]); });
    L::store(gradient, coord.row * in.width + coord.column, [&](int k) { return of_sum[k]; });
    for (int back = 0; back <= window.reach; ++back) {
      const int64_t at = (coord.strip * in.taps + back) * in.width + coord.column;
      const auto x = in.earlier<L>(window, back, coord.column);
      const auto before = L::load(sums, at);
      L::store(sums, at, [&](int k) { return before[k] + of_sum[k] * x[k]; });
    }
  }
};

// Here each sequence's rows are its history's, if it has one, and then its own.
struct CausalConvDgrad {
  ConvOperands in;
  const Element* gradient;  // as CausalConvWgrad has left it
  Element* of_input;
  Element* of_history;
  int64_t stride;  // of_input's

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t row) const {
    const int before = in.history != nullptr ? in.taps - 1 : 0;
    const int64_t sequence = row / (before + in.length);
    const int token = static_cast<int>(row % (before + in.length)) - before;
    const int64_t own = sequence * in.length + token;
    Element* const target = token < 0 ? of_history : of_input;
    const int64_t start = token < 0 ? ((sequence + 1) * before + token) * in.width : own * stride;
    lane.for_packs(in.width, [&](int column) {
      typename L::Floats sum{};
      for (int on = token < 0 ? -token : 0; on < in.taps && token + on < in.length; ++on) {
        if (in.positions[own + on] < on) continue;
        const auto dy = L::load(gradient, (own + on) * in.width + column);
        const auto w = L::load(in.weight, int64_t{on} * in.width + column);
        sum = L::map([&](int k) { return sum[k] + w[k] * dy[k]; });
      }
      L::store(target, start + column, [&](int k) { return sum[k]; });
    });
  }
};

}  // namespace braid::fused
