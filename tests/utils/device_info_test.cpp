#include "utils/device_info.h"

#include <gtest/gtest.h>

namespace braid::test {
namespace {

TEST(PeakFlops, IsKnownByTheDriversName) {
  EXPECT_EQ(peak_flops("NVIDIA H100 80GB HBM3"), 989e12);
  EXPECT_EQ(peak_flops("NVIDIA H100 PCIe"), 756e12);
  EXPECT_EQ(peak_flops("NVIDIA A100-SXM4-80GB"), 312e12);
  EXPECT_EQ(peak_flops("NVIDIA RTX A1000"), std::nullopt);
}

}  // namespace
}  // namespace braid::test
