#include "runtime/bench/kernel_bench.h"

#include <gtest/gtest.h>

#include <set>

#include "kernels/fused/launch.h"

namespace braid::test {
namespace {

TEST(KernelBench, LaunchesEveryFusedKernel) {
  static std::set<size_t> launched;
  const Kernels noting([](const fused::Launch& launch) {
    launched.insert(launch.kernel.index());
    fused::launch_on_cpu(launch);
  });
  for (const KernelCase& one : kernel_cases({2, 16, 32, 48, 50, {2, 1, 8}}, at::kCPU, true))
    one.run(noting, one.random_operands(at::kBFloat16));
  EXPECT_EQ(launched.size(), std::variant_size_v<fused::Kernel>);
}

TEST(KernelBench, FindsAKernelThatSkipsItsLastRow) {
  const Kernels flawed([](const fused::Launch& launch) {
    fused::Launch shorter = launch;
    if (std::holds_alternative<fused::ApplyRope>(launch.kernel)) --shorter.rows;
    fused::launch_on_cpu(shorter);
  });
  for (const Json& row : check_kernels(flawed, at::kCPU))
    EXPECT_EQ(row.at("agrees"), row.at("kernel") != "rotate") << row;
}

}  // namespace
}  // namespace braid::test
