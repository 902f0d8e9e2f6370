#include "runtime/health/outer_sync_monitor.h"

#include <algorithm>

#include "runtime/health/statistics.h"
#include "utils/text.h"

namespace braid {
namespace {

constexpr size_t kMinSyncsKnown = 2;  // the first sync also connects
constexpr size_t kMaxSyncsKnown = 20;
constexpr int kSlowSyncsInARow = 2;

// An excess below either of these is too cheap to report.
constexpr double kMinShareOfRound = 0.05;
constexpr double kMinSyncExcess = 0.1;  // seconds

}  // namespace

std::optional<JobSlowdown> OuterSyncMonitor::analyze(std::span<const RankReport> reports,
                                                     double least_excess) {
  const double round = reports.front().outer_sync.round_seconds;
  if (round == 0) return found_;
  const auto by_rank = values_of(reports, [](const auto& rank) { return rank.outer_sync.seconds; });
  const double seconds = outer_sync_seconds(by_rank, topology_);
  const double usual = usual_.size() < kMinSyncsKnown ? seconds : low_median(usual_);
  const double excess = seconds - usual;

  found_.reset();
  if (excess <= std::max({least_excess * usual, kMinShareOfRound * round, kMinSyncExcess})) {
    slow_in_a_row_ = 0;
    if (usual_.size() == kMaxSyncsKnown) usual_.erase(usual_.begin());
    usual_.push_back(seconds);
  } else if (++slow_in_a_row_ >= kSlowSyncsInARow) {
    found_ = {round / std::max(round - excess, usual),
              {cause_, concat("an outer sync takes ", milliseconds_text(seconds),
                              ", and used to take ", milliseconds_text(usual))},
              /*of_outer_syncs=*/true};
  }
  return found_;
}

}  // namespace braid
