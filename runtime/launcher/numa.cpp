#include "runtime/launcher/numa.h"

#include <sched.h>

#include <algorithm>
#include <fstream>

#include "utils/gpu_driver.h"
#include "utils/text.h"

namespace braid {
namespace {

// The file has a list such as "0-15,32-47".
Cpus listed_cpus(const std::filesystem::path& file, const Cpus& among) {
  Cpus cpus;
  std::ifstream list(file);
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    cpus.insert(among.lower_bound(first), among.upper_bound(last));
  }
  return cpus;
}

// Groups `cpus` by a per-CPU sysfs list, such as thread siblings.
std::vector<Cpus> groups_of(const Cpus& cpus, const char* file, const Cpus& among,
                            const std::filesystem::path& sysfs) {
  std::set<Cpus> groups;
  for (const int cpu : cpus)
    groups.insert(listed_cpus(sysfs / concat("devices/system/cpu/cpu", cpu) / file, among));
  groups.erase(Cpus());
  return {groups.begin(), groups.end()};
}

// The CPUs for rank `index` of the `sharers` ranks whose GPUs are on `node`.
Cpus narrow_cpus(NumaBinding binding, const Cpus& node, size_t index, size_t sharers,
                 const Cpus& allowed, const std::filesystem::path& sysfs) {
  Cpus cpus;
  if (binding == NumaBinding::socket) {
    for (Cpus& socket : groups_of(node, "topology/core_siblings_list", allowed, sysfs))
      cpus.merge(socket);
  } else if (binding == NumaBinding::exclusive) {
    std::vector<Cpus> cores = groups_of(node, "topology/thread_siblings_list", node, sysfs);
    for (size_t i = index * cores.size() / sharers; i < (index + 1) * cores.size() / sharers; ++i)
      cpus.merge(cores[i]);
  } else if (binding == NumaBinding::core_complex) {
    const std::vector<Cpus> caches = groups_of(node, "cache/index3/shared_cpu_list", node, sysfs);
    if (!caches.empty()) cpus = caches[index % caches.size()];
  }
  return cpus.empty() ? node : cpus;
}

}  // namespace

std::vector<Cpus> cpus_near_gpus(NumaBinding binding, int ranks,
                                 const std::vector<std::string>& bus_ids, const Cpus& allowed,
                                 const std::filesystem::path& sysfs) {
  std::vector<Cpus> nodes(ranks);
  for (size_t rank = 0; rank < nodes.size() && !bus_ids.empty(); ++rank) {
    int node = -1;
    std::ifstream(sysfs / "bus/pci/devices" / bus_ids[rank % bus_ids.size()] / "numa_node") >> node;
    nodes[rank] =
        listed_cpus(sysfs / concat("devices/system/node/node", node, "/cpulist"), allowed);
  }
  std::vector<Cpus> bound(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    bound[rank] = narrow_cpus(binding, nodes[rank],
                              std::count(nodes.begin(), nodes.begin() + rank, nodes[rank]),
                              std::ranges::count(nodes, nodes[rank]), allowed, sysfs);
  }
  return bound;
}

std::vector<Cpus> cpus_near_gpus(NumaBinding binding, int ranks) {
  // Loading the GPU driver is slow, and pointless with one NUMA node.
  const bool is_moot =
      binding == NumaBinding::node && !std::filesystem::exists("/sys/devices/system/node/node1");
  cpu_set_t own;
  if (binding == NumaBinding::off || is_moot || sched_getaffinity(0, sizeof own, &own) != 0)
    return std::vector<Cpus>(ranks);
  Cpus allowed;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &own)) allowed.insert(cpu);
  }
  return cpus_near_gpus(binding, ranks, gpu_bus_ids(), allowed, "/sys");
}

}  // namespace braid
