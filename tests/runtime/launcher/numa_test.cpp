#include "runtime/launcher/numa.h"

#include <gmock/gmock.h>

#include "utils/files.h"
#include "utils/text.h"

namespace braid::test {
namespace {

// One socket with two nodes, each of two cores with a cache and two threads apiece. GPUs a and b
// are on node 1 and c on node 0, and the machine does not know where d is.
class Numa : public testing::Test {
 protected:
  Numa() {
    for (const auto& [gpu, node] : {std::pair("a", "1"), {"b", "1"}, {"c", "0"}, {"d", "-1"}}) {
      write(concat("bus/pci/devices/", gpu, "/numa_node"), node);
    }
    write("devices/system/node/node0/cpulist", "0-1,4-5");
    write("devices/system/node/node1/cpulist", "2-3,6-7");
    for (int cpu = 0; cpu < 8; ++cpu) {
      const std::string folder = concat("devices/system/cpu/cpu", cpu);
      write(folder + "/topology/core_siblings_list", "0-7");
      write(folder + "/topology/thread_siblings_list", concat(cpu % 4, ',', cpu % 4 + 4));
      write(folder + "/cache/index3/shared_cpu_list", concat(cpu % 4, ',', cpu % 4 + 4));
    }
  }

  std::vector<Cpus> bound(NumaBinding binding, const Cpus& allowed = {0, 1, 2, 3, 4, 5, 6, 7}) {
    return cpus_near_gpus(binding, 4, {"a", "b", "c", "d"}, allowed, sysfs_.path());
  }

 private:
  void write(const std::string& name, const std::string& text) {
    create_directories((sysfs_.path() / name).parent_path());
    write_atomically(sysfs_.path() / name, text + '\n');
  }

  TemporaryFolder sysfs_;
};

TEST_F(Numa, EachRankGetsTheCpusNearItsGpu) {
  using All = std::vector<Cpus>;
  EXPECT_EQ(bound(NumaBinding::node), (All{{2, 3, 6, 7}, {2, 3, 6, 7}, {0, 1, 4, 5}, {}}));
  EXPECT_EQ(bound(NumaBinding::exclusive), (All{{2, 6}, {3, 7}, {0, 1, 4, 5}, {}}));
  EXPECT_EQ(bound(NumaBinding::core_complex), (All{{2, 6}, {3, 7}, {0, 4}, {}}));
  EXPECT_EQ(bound(NumaBinding::socket).front().size(), 8U);
}

TEST_F(Numa, ItKeepsWithinWhatTheSchedulerAllows) {
  EXPECT_EQ(bound(NumaBinding::node, {3, 6}), (std::vector<Cpus>{{3, 6}, {3, 6}, {}, {}}));
}

}  // namespace
}  // namespace braid::test
