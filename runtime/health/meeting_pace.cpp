#include "runtime/health/meeting_pace.h"

#include <algorithm>

#include "runtime/health/statistics.h"
#include "utils/text.h"

namespace braid {
namespace {

constexpr size_t kLeastMeetingsKnown = 2;  // since the first one makes the connections
constexpr size_t kMostMeetingsKnown = 20;
constexpr int kSlowMeetingsInARow = 2;

// Under either of these, an excess costs the job too little to report.
constexpr double kLeastShareOfRound = 0.05;
constexpr double kLeastMeetingExcess = 0.1;  // seconds

}  // namespace

std::optional<JobSlowdown> MeetingPace::judge(std::span<const RankReport> reports,
                                              double least_excess) {
  const double round = reports.front().meeting.round_seconds;
  if (round == 0) return found_;
  std::vector<double> by_rank;
  for (const RankReport& report : reports) by_rank.push_back(report.meeting.seconds);
  const double seconds = meeting_seconds(by_rank, topology_);
  const double usual = usual_.size() < kLeastMeetingsKnown ? seconds : low_median(usual_);
  const double excess = seconds - usual;

  found_.reset();
  if (excess <= std::max({least_excess * usual, kLeastShareOfRound * round, kLeastMeetingExcess})) {
    slow_in_a_row_ = 0;
    if (usual_.size() == kMostMeetingsKnown) usual_.erase(usual_.begin());
    usual_.push_back(seconds);
  } else if (++slow_in_a_row_ >= kSlowMeetingsInARow) {
    found_ = {round / std::max(round - excess, usual),
              {cause_, concat("a meeting of the islands takes ", milliseconds_text(seconds),
                              ", and used to take ", milliseconds_text(usual))},
              /*of_meetings=*/true};
  }
  return found_;
}

}  // namespace braid
