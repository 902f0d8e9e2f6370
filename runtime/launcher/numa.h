#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace braid {

// To what a rank is bound, of the CPUs near its GPU.
enum class NumaBinding : uint8_t {
  node,          // the GPU's NUMA node
  socket,        // all nodes of that socket
  exclusive,     // an equal share of the node's cores
  core_complex,  // those of the node's cores that share a last cache, dealt in turn
  off,
};

using Cpus = std::set<int>;

// By rank, where rank i has GPU i. It is empty for a rank that is best left unbound: if the machine
// does not say where its GPU is, or none of those CPUs is `allowed`.
std::vector<Cpus> cpus_near_gpus(NumaBinding binding, int ranks,
                                 const std::vector<std::string>& bus_ids, const Cpus& allowed,
                                 const std::filesystem::path& sysfs);

// The same, for this machine and process.
std::vector<Cpus> cpus_near_gpus(NumaBinding binding, int ranks);

}  // namespace braid
