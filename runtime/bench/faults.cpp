#include "runtime/bench/faults.h"

#include <algorithm>
#include <map>

#include "runtime/health/statistics.h"
#include "utils/text.h"

namespace braid {
namespace {

constexpr double kMinLinkRatio = 0.5;

using Faults = std::vector<MachineFault>;

// Each rate over the median of the others of its kind, or 1 if it is alone.
std::vector<double> ratios_to_median(const std::vector<std::pair<std::string, double>>& rates) {
  std::map<std::string, std::vector<double>> by_kind;
  for (const auto& [kind, rate] : rates) by_kind[kind].push_back(rate);
  for (auto& [kind, values] : by_kind) {
    if (values.size() > 1) values = medians_of_others(values);
  }
  std::map<std::string, size_t> taken;
  std::vector<double> ratios;
  ratios.reserve(rates.size());
  for (const auto& [kind, rate] : rates) ratios.push_back(rate / by_kind[kind][taken[kind]++]);
  return ratios;
}

std::string who(const std::vector<RankDiagnostics>& diagnostics, int rank) {
  return concat("rank ", rank, " on ", diagnostics[rank].host);
}

void find_slow_devices(const std::vector<RankDiagnostics>& diagnostics, double min_ratio,
                       Faults& faults) {
  for (const auto& [verb, rate] : {std::pair{"multiplies", &RankDiagnostics::flops_per_second},
                                   {"copies", &RankDiagnostics::bytes_per_second}}) {
    std::vector<std::pair<std::string, double>> rates;
    rates.reserve(diagnostics.size());
    for (const RankDiagnostics& rank_info : diagnostics)
      rates.emplace_back(rank_info.device, rank_info.*rate);
    const std::vector<double> ratios = ratios_to_median(rates);
    for (int rank = 0; rank < std::ssize(diagnostics); ++rank) {
      if (ratios[rank] >= min_ratio) continue;
      const std::vector<std::string>& reasons = diagnostics[rank].throttling;
      faults.push_back({concat(who(diagnostics, rank), ' ', verb, " at ",
                               fixed(100 * ratios[rank], 0), "% of the others' speed",
                               reasons.empty() ? "" : "; throttled: ", join(reasons, ", ")),
                        {rank}});
    }
  }
}

void find_slow_links(const std::vector<RankDiagnostics>& diagnostics,
                     const std::vector<LinkRate>& links, Faults& faults) {
  std::vector<std::pair<std::string, double>> rates;
  rates.reserve(links.size());
  for (const auto& [from, to, rate] : links)
    rates.emplace_back(diagnostics[from].host == diagnostics[to].host ? "within" : "between", rate);
  const std::vector<double> ratios = ratios_to_median(rates);
  for (size_t i = 0; i < links.size(); ++i) {
    if (ratios[i] >= kMinLinkRatio) continue;
    faults.push_back({concat("the link from ", who(diagnostics, links[i].from), " to ",
                             who(diagnostics, links[i].to), " has ", fixed(100 * ratios[i], 0),
                             "% of the speed of the others ", rates[i].first, " hosts"),
                      {links[i].from, links[i].to}});
  }
}

// The commonest versions are taken for the intended ones.
void find_other_versions(const std::vector<RankDiagnostics>& diagnostics, Faults& faults) {
  std::map<std::string, std::vector<int>> users;
  for (int rank = 0; rank < std::ssize(diagnostics); ++rank)
    users[diagnostics[rank].versions].push_back(rank);
  const auto usual = std::ranges::max_element(users, {}, [](const auto& entry) {
    return std::pair(entry.second.size(), -entry.second.front());
  });
  for (const auto& [versions, ranks] : users) {
    if (versions == usual->first) continue;
    faults.push_back({concat("other versions on ", ranks_text(ranks), ": ", versions,
                             " in place of ", usual->first),
                      ranks});
  }
}

}  // namespace

std::vector<int> link_peers(const std::vector<std::string>& hosts, int rank) {
  std::vector<std::string> names;  // in the order of their first ranks
  std::map<std::string, std::vector<int>> ranks_on;
  for (int other = 0; other < std::ssize(hosts); ++other) {
    if (ranks_on[hosts[other]].empty()) names.push_back(hosts[other]);
    ranks_on[hosts[other]].push_back(other);
  }
  const std::vector<int>& local_ranks = ranks_on[hosts[rank]];
  const int64_t host = std::ranges::find(names, hosts[rank]) - names.begin();
  const int64_t local_rank = std::ranges::find(local_ranks, rank) - local_ranks.begin();
  const auto rank_at = [&](int64_t its_host, int64_t its_local) {
    if (its_host < 0 || its_host >= std::ssize(names)) return rank;
    const std::vector<int>& there = ranks_on[names[its_host]];
    return its_local >= 0 && its_local < std::ssize(there) ? there[its_local] : rank;
  };
  const auto beside = [](int64_t index, int parity) {
    return index + (index % 2 == parity ? 1 : -1);
  };
  return {rank_at(host, beside(local_rank, 0)), rank_at(host, beside(local_rank, 1)),
          rank_at(beside(host, 0), local_rank), rank_at(beside(host, 1), local_rank)};
}

std::vector<MachineFault> find_faults(const std::vector<RankDiagnostics>& diagnostics,
                                      const std::vector<LinkRate>& links, double min_ratio) {
  Faults faults;
  for (int rank = 0; rank < std::ssize(diagnostics); ++rank) {
    if (diagnostics[rank].wrong_kernels.empty()) continue;
    faults.push_back({concat(who(diagnostics, rank), " gets wrong results from: ",
                             join(diagnostics[rank].wrong_kernels, "; "),
                             ". train.kernels=reference avoids those kernels"),
                      {rank}});
  }
  find_other_versions(diagnostics, faults);
  find_slow_devices(diagnostics, min_ratio, faults);
  find_slow_links(diagnostics, links, faults);
  return faults;
}

}  // namespace braid
