#pragma once

#include <string>
#include <vector>

// `braid doctor`'s diagnosis: wrong kernels, mixed versions, slow devices and slow links.
namespace braid {

struct RankDiagnostics {
  std::string host;
  std::string device;    // devices of one name should be equally fast
  std::string versions;  // of the libraries
  double flops_per_second = 0;
  double bytes_per_second = 0;
  std::vector<std::string> wrong_kernels;
  std::vector<std::string> throttling;
};

struct LinkRate {
  int from;
  int to;
  double bytes_per_second;
};

struct MachineFault {
  std::string text;
  std::vector<int> ranks;
};

// The peer of `rank` in each of four rounds, or `rank` itself if it has none: its two neighbours on
// its host, and the same local rank on the hosts before and after.
std::vector<int> link_peers(const std::vector<std::string>& hosts, int rank);

// `diagnostics` are by rank. A device is slow below `min_ratio` of the median of its kind, and a
// link below half.
std::vector<MachineFault> find_faults(const std::vector<RankDiagnostics>& diagnostics,
                                      const std::vector<LinkRate>& links, double min_ratio);

}  // namespace braid
