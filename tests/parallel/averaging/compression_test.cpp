#include "parallel/averaging/compression.h"

#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "tests/support/agreement.h"
#include "utils/gpu.h"

namespace braid::test {
namespace {

class Compressing : public testing::TestWithParam<at::DeviceType> {
 protected:
  void SetUp() override {
    if (GetParam() == at::kCUDA && gpu_count() == 0) GTEST_SKIP() << "needs a GPU";
  }

  static at::Tensor through(Compression form, const at::Tensor& values) {
    const at::Tensor bytes = at::zeros({compressed_bytes(form, values.numel())},
                                       at::device(GetParam()).dtype(at::kByte));
    compress(form, values.to(GetParam()), bytes);
    return decompress(form, bytes, values.numel()).cpu();
  }
};

std::vector<double> doubles_in(const at::Tensor& tensor) {
  const float* const first = tensor.const_data_ptr<float>();
  return {first, first + tensor.numel()};
}

double mean_of(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

// Each value becomes the mean of those in its bin.
at::Tensor by_bins(const std::vector<double>& values,
                   const std::function<int64_t(double)>& bin_of) {
  std::map<int64_t, std::vector<double>> bins;
  for (const double value : values) bins[bin_of(value)].push_back(value);
  std::vector<double> means(values.size());
  std::ranges::transform(values, means.begin(), [&](double x) { return mean_of(bins[bin_of(x)]); });
  return at::tensor(means).to(at::kFloat);
}

TEST_P(Compressing, UniformBinsSpanSixSampleDeviationsAndHoldTheirMeans) {
  const at::Tensor input = noise({3001}, 1).pow(3).add(5);
  const std::vector<double> values = doubles_in(input);
  const double mean = mean_of(values);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  const double width = 6 * std::sqrt(squares / 3000) / 256;
  const at::Tensor expected = by_bins(values, [&](double x) {
    return std::clamp(std::lround((x - mean) / width) + 128, 0L, 255L);
  });
  EXPECT_TRUE(through(Compression::uniform8, input).allclose(expected, 1e-6, 0));
}

TEST_P(Compressing, QuantileBinsHoldEqualCountsAndTheirMeans) {
  const at::Tensor input = noise({2560}, 2).exp();
  std::vector<double> sorted = doubles_in(input);
  std::ranges::sort(sorted);
  const at::Tensor expected = by_bins(doubles_in(input), [&](double x) {
    return (std::ranges::lower_bound(sorted, x) - sorted.begin()) / 10;
  });
  EXPECT_TRUE(through(Compression::quantile8, input).allclose(expected, 1e-6, 0));
}

TEST_P(Compressing, QuantilesOfALongPartComeFromAllOfAMatrixsColumns) {
  const at::Tensor input = noise({1 << 18, 2}, 3).add(at::tensor({0.F, 100.F})).view(-1);
  for (const at::Tensor& column : through(Compression::quantile8, input).view({-1, 2}).unbind(1)) {
    const std::vector<double> values = doubles_in(column.contiguous());
    EXPECT_NEAR(std::ssize(std::set(values.begin(), values.end())), 128, 1);
  }
}

TEST_P(Compressing, Float16RoundsAndClamps) {
  const at::Tensor input = at::tensor({1e9F, -7e4F, 1.0004F, 1.0006F, 1e-9F});
  EXPECT_TRUE(through(Compression::float16, input)
                  .equal(at::tensor({65504.F, -65504.F, 1.F, 1 + 0x1p-10F, 0.F})));
}

TEST_P(Compressing, EightBitsKeepConstantsAndShortPartsExactlyAndExtremesFinite) {
  for (const Compression form : {Compression::uniform8, Compression::quantile8}) {
    for (const at::Tensor& exact :
         {at::zeros({1000}), at::full({1000}, -0.3), at::full({1000}, 3e38), noise({0}, 1),
          noise({1}, 1), noise({341}, 1)}) {
      EXPECT_TRUE(through(form, exact).equal(exact)) << exact.numel();
    }
    for (const double scale : {1e-36, 1e37}) {
      const at::Tensor input = noise({5000}, 4).mul(scale);
      EXPECT_LT(distance(through(form, input), input), 0.04 * norm_of(input));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, Compressing, testing::Values(at::kCPU, at::kCUDA),
                         [](const auto& test) { return test.param == at::kCPU ? "cpu" : "gpu"; });

TEST(Compression, SizesPartsByTheBytesThatTravel) {
  EXPECT_EQ(values_per_part(Compression::none, 19), 4);
  EXPECT_EQ(values_per_part(Compression::none, 1), 1);
  EXPECT_EQ(values_per_part(Compression::float16, 19), 9);
  EXPECT_EQ(values_per_part(Compression::quantile8, 19), 19);
  EXPECT_EQ(compressed_bytes(Compression::float16, 3), 8);
  EXPECT_EQ(compressed_bytes(Compression::uniform8, 10000), 11024);
  EXPECT_EQ(compressed_bytes(Compression::uniform8, 100), 400);
}

}  // namespace
}  // namespace braid::test
