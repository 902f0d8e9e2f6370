#include "parallel/averaging/compression.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/std_mean.h>
#include <ATen/ops/zeros.h>

#include <limits>

#include "utils/integers.h"

namespace braid {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr double kLargestHalf = 65504;

// An 8-bit part is a table of each bin's mean, and then each value's bin.
constexpr int64_t kBins = 256;
constexpr int64_t kTableBytes = kBins * kFloatBytes;
constexpr double kDeviationsBinned = 6;
constexpr int64_t kMaxValuesSorted = 100'000;

bool is_binned(Compression form) {
  return form == Compression::uniform8 || form == Compression::quantile8;
}

int64_t bytes_per_value(Compression form) {
  if (is_binned(form)) return 1;
  return form == Compression::float16 ? 2 : kFloatBytes;
}

// A part too short to pay for its table is sent uncompressed.
Compression form_for(Compression wanted, int64_t values) {
  const bool grows = is_binned(wanted) && kTableBytes + values >= kFloatBytes * values;
  return grows ? Compression::none : wanted;
}

at::Tensor halves_in(const at::Tensor& bytes, int64_t values) {
  return bytes.view(at::kHalf).narrow(0, 0, values);
}

at::Tensor table_in(const at::Tensor& bytes) {
  return bytes.narrow(0, 0, kTableBytes).view(at::kFloat);
}

// `values` are doubles, so that no square overflows.
at::Tensor uniform_bins(const at::Tensor& values) {
  const auto [stddev, mean] = at::std_mean(values, /*unbiased=*/true);
  const at::Tensor width =
      stddev.mul(kDeviationsBinned / kBins).clamp_min_(std::numeric_limits<double>::min());
  return values.sub(mean).div_(width).round_().add_(kBins / 2).clamp_(0, kBins - 1).to(at::kLong);
}

at::Tensor quantile_bins(const at::Tensor& values) {
  // Odd, or the sample would hit only a few columns of a matrix.
  const int64_t stride = divide_up(values.numel(), kMaxValuesSorted) | 1;
  const at::Tensor sample = values.slice(0, 0, std::nullopt, stride).msort();
  const at::Tensor places = at::arange(1, kBins, values.options().dtype(at::kLong))
                                .mul_(sample.numel())
                                .floor_divide_(kBins);
  return at::bucketize(values, sample.index_select(0, places), /*out_int32=*/false, /*right=*/true);
}

// 0 for an empty bin.
at::Tensor bin_means(const at::Tensor& values, const at::Tensor& bins) {
  const auto sum_of = [&](const at::Tensor& terms) {
    return at::zeros({kBins}, values.options()).index_add_(0, bins, terms);
  };
  const at::Tensor ones = at::ones({}, values.options()).expand_as(values);
  return sum_of(values).div_(sum_of(ones).clamp_min_(1));
}

}  // namespace

int64_t values_per_part(Compression compression, int64_t part_bytes) {
  return std::max<int64_t>(part_bytes / bytes_per_value(compression), 1);
}

int64_t compressed_bytes(Compression compression, int64_t values) {
  const Compression form = form_for(compression, values);
  return round_up((is_binned(form) ? kTableBytes : 0) + values * bytes_per_value(form),
                  kFloatBytes);
}

void compress(Compression compression, const at::Tensor& values, const at::Tensor& bytes) {
  const int64_t count = values.numel();
  const Compression form = form_for(compression, count);
  if (form == Compression::none) {
    bytes.view(at::kFloat).copy_(values);
  } else if (form == Compression::float16) {
    halves_in(bytes, count).copy_(values.clamp(-kLargestHalf, kLargestHalf));
  } else {
    const at::Tensor wide = values.to(at::kDouble);
    const at::Tensor bins =
        form == Compression::uniform8 ? uniform_bins(wide) : quantile_bins(values);
    table_in(bytes).copy_(bin_means(wide, bins));
    bytes.narrow(0, kTableBytes, count).copy_(bins);
  }
}

at::Tensor decompress(Compression compression, const at::Tensor& bytes, int64_t values) {
  const Compression form = form_for(compression, values);
  if (form == Compression::none) return bytes.view(at::kFloat);
  if (form == Compression::float16) return halves_in(bytes, values).to(at::kFloat);
  return table_in(bytes).index_select(0, bytes.narrow(0, kTableBytes, values).to(at::kInt));
}

}  // namespace braid
