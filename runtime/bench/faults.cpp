#include "runtime/bench/faults.h"

#include <algorithm>
#include <map>

#include "runtime/health/statistics.h"
#include "utils/text.h"

namespace braid {
namespace {

constexpr double kLeastShareOfLink = 0.5;

using Faults = std::vector<MachineFault>;

// For each, its share of the median of the others of its kind, or 1 if it is alone.
std::vector<double> shares_of_usual(const std::vector<std::pair<std::string, double>>& rates) {
  std::map<std::string, std::vector<double>> by_kind;
  for (const auto& [kind, rate] : rates) by_kind[kind].push_back(rate);
  for (auto& [kind, values] : by_kind) {
    if (values.size() > 1) values = medians_of_others(values);
  }
  std::map<std::string, size_t> taken;
  std::vector<double> shares;
  shares.reserve(rates.size());
  for (const auto& [kind, rate] : rates) shares.push_back(rate / by_kind[kind][taken[kind]++]);
  return shares;
}

std::string who(const std::vector<Checkup>& checkups, int rank) {
  return concat("rank ", rank, " on ", checkups[rank].host);
}

void find_slow_devices(const std::vector<Checkup>& checkups, double least_share, Faults& faults) {
  for (const auto& [verb, rate] : {std::pair{"multiplies", &Checkup::flops_per_second},
                                   {"copies", &Checkup::bytes_per_second}}) {
    std::vector<std::pair<std::string, double>> rates;
    rates.reserve(checkups.size());
    for (const Checkup& checkup : checkups) rates.emplace_back(checkup.device, checkup.*rate);
    const std::vector<double> shares = shares_of_usual(rates);
    for (int rank = 0; rank < std::ssize(checkups); ++rank) {
      if (shares[rank] >= least_share) continue;
      const std::vector<std::string>& reasons = checkups[rank].throttling;
      faults.push_back({concat(who(checkups, rank), ' ', verb, " at ", fixed(100 * shares[rank], 0),
                               "% of the others' speed",
                               reasons.empty() ? "" : "; throttled: ", join(reasons, ", ")),
                        {rank}});
    }
  }
}

void find_slow_links(const std::vector<Checkup>& checkups, const std::vector<LinkRate>& links,
                     Faults& faults) {
  std::vector<std::pair<std::string, double>> rates;
  rates.reserve(links.size());
  for (const auto& [from, to, rate] : links)
    rates.emplace_back(checkups[from].host == checkups[to].host ? "within" : "between", rate);
  const std::vector<double> shares = shares_of_usual(rates);
  for (size_t i = 0; i < links.size(); ++i) {
    if (shares[i] >= kLeastShareOfLink) continue;
    faults.push_back({concat("the link from ", who(checkups, links[i].from), " to ",
                             who(checkups, links[i].to), " has ", fixed(100 * shares[i], 0),
                             "% of the speed of the others ", rates[i].first, " hosts"),
                      {links[i].from, links[i].to}});
  }
}

// The commonest versions are taken for the intended ones.
void find_other_versions(const std::vector<Checkup>& checkups, Faults& faults) {
  std::map<std::string, std::vector<int>> users;
  for (int rank = 0; rank < std::ssize(checkups); ++rank)
    users[checkups[rank].versions].push_back(rank);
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
  const std::vector<int>& mates = ranks_on[hosts[rank]];
  const int64_t host = std::ranges::find(names, hosts[rank]) - names.begin();
  const int64_t seat = std::ranges::find(mates, rank) - mates.begin();
  const auto rank_at = [&](int64_t its_host, int64_t its_seat) {
    if (its_host < 0 || its_host >= std::ssize(names)) return rank;
    const std::vector<int>& there = ranks_on[names[its_host]];
    return its_seat >= 0 && its_seat < std::ssize(there) ? there[its_seat] : rank;
  };
  const auto beside = [](int64_t index, int parity) {
    return index + (index % 2 == parity ? 1 : -1);
  };
  return {rank_at(host, beside(seat, 0)), rank_at(host, beside(seat, 1)),
          rank_at(beside(host, 0), seat), rank_at(beside(host, 1), seat)};
}

std::vector<MachineFault> find_faults(const std::vector<Checkup>& checkups,
                                      const std::vector<LinkRate>& links, double least_share) {
  Faults faults;
  for (int rank = 0; rank < std::ssize(checkups); ++rank) {
    if (checkups[rank].wrong_kernels.empty()) continue;
    faults.push_back({concat(who(checkups, rank),
                             " gets wrong results from: ", join(checkups[rank].wrong_kernels, "; "),
                             ". train.kernels=reference avoids those kernels"),
                      {rank}});
  }
  find_other_versions(checkups, faults);
  find_slow_devices(checkups, least_share, faults);
  find_slow_links(checkups, links, faults);
  return faults;
}

}  // namespace braid
