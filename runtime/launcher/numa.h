#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace braid {

// torchrun's --numa-binding: which of the CPUs near its GPU a rank is pinned to.
enum class NumaBinding : uint8_t {
  node,          // the GPU's NUMA node
  socket,        // all nodes of that socket
  exclusive,     // an equal share of the node's cores
  core_complex,  // the node's cores that share an L3 cache, assigned round-robin
  off,
};

using Cpus = std::set<int>;

// Each local rank's CPU affinity; rank i has GPU i. Empty (unbound) if sysfs does not give the
// GPU's NUMA node, or none of those CPUs is `allowed`.
std::vector<Cpus> cpus_near_gpus(NumaBinding binding, int ranks,
                                 const std::vector<std::string>& bus_ids, const Cpus& allowed,
                                 const std::filesystem::path& sysfs);

// The same, for this machine and process.
std::vector<Cpus> cpus_near_gpus(NumaBinding binding, int ranks);

}  // namespace braid
