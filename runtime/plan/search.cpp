#include "runtime/plan/search.h"

#include <queue>
#include <set>

#include "runtime/config/layout.h"
#include "runtime/config/parallel_checks.h"
#include "runtime/plan/bounds.h"
#include "runtime/plan/candidates.h"
#include "runtime/plan/predict.h"

namespace braid {
namespace {

// A few seconds' worth, in passes replayed or layers summed.
constexpr int64_t kMostEffort = 20'000'000;

enum class Goal : uint8_t { fastest_that_fits, smallest_that_fits, smallest };

// Best first. A lead is ranked by a bound on what it could come to, and is looked into only when
// no other could be better. So what comes out is what replaying every candidate would give, unless
// the effort runs out; then it is the best of those that have been replayed.
class Search {
 public:
  Search(Pieces& pieces, int world, Goal goal)
      : pieces_(pieces),
        candidates_(pieces.config(), world),
        goal_(goal),
        most_effort_(pieces.shelf().passes_given() + kMostEffort) {}

  std::vector<Planned> run(size_t count) {
    const std::vector<Arrangement> all = candidates_.unscheduled();
    std::set<Row> grids;
    for (const Arrangement& arrangement : all) grids.insert(row_of(arrangement));
    has_few_grids_ = grids.size() < count;
    for (const Arrangement& arrangement : all)
      add({Depth::state, arrangement}, {0, least_bytes(pieces_, arrangement)});
    std::vector<Planned> found;
    std::set<Row> taken;
    while (!leads_.empty() && found.size() < count) {
      const Lead lead = leads_.top();
      leads_.pop();
      if (taken.contains(row_of(lead.arrangement))) continue;
      if (lead.depth != Depth::replayed) {
        if (!has_answer_ || summed_ + pieces_.shelf().passes_given() < most_effort_)
          look_into(lead);
        continue;
      }
      taken.insert(row_of(lead.arrangement));
      found.push_back({lead.arrangement, predict(pieces_, lead.arrangement)});
    }
    return found;
  }

 private:
  enum class Depth : uint8_t { state, unscheduled, scheduled, replayed };
  using Row = std::tuple<int64_t, int64_t, int64_t, int64_t, int64_t, Recompute>;

  struct Lead {
    Depth depth;
    Arrangement arrangement;
    std::tuple<double, double, size_t> rank;  // the last keeps ties in the candidates' order

    bool operator<(const Lead& other) const { return rank > other.rank; }
  };

  Row row_of(const Arrangement& arrangement) const {
    const ParallelConfig& parallel = arrangement.parallel;
    return {parallel.tensor,
            parallel.context,
            parallel.pipeline,
            parallel.expert,
            has_few_grids_ ? arrangement.micro_batch : 0,
            has_few_grids_ ? arrangement.recompute : Recompute::none};
  }

  void look_into(const Lead& lead) {
    const Arrangement& arrangement = lead.arrangement;
    summed_ += pieces_.model().layers;
    if (lead.depth == Depth::state) {
      add({Depth::unscheduled, arrangement}, bound_of_any_schedule(pieces_, arrangement));
    } else if (lead.depth == Depth::unscheduled) {
      std::set<std::pair<PipelineSchedule, std::vector<int64_t>>> cuts;  // two rules may cut alike
      for (const Arrangement& each : candidates_.scheduled(arrangement)) {
        if (cuts.emplace(each.parallel.schedule, pieces_.boundaries(pieces_.situation(each)))
                .second)
          add({Depth::scheduled, each}, bound_of(pieces_, each));
      }
    } else {
      const Prediction prediction = predict(pieces_, arrangement);
      add({Depth::replayed, arrangement},
          {prediction.step_seconds, static_cast<double>(prediction.fullest().total())});
    }
  }

  void add(Lead lead, Bound bound) {
    if (goal_ != Goal::smallest && bound.bytes > pieces_.hardware().usable_gib() * kGiB) return;
    lead.rank = goal_ == Goal::fastest_that_fits ? std::tuple(bound.seconds, bound.bytes, added_++)
                                                 : std::tuple(bound.bytes, bound.seconds, added_++);
    has_answer_ = has_answer_ || lead.depth == Depth::replayed;
    leads_.push(std::move(lead));
  }

  Pieces& pieces_;
  Candidates candidates_;
  Goal goal_;
  int64_t most_effort_;
  int64_t summed_ = 0;
  bool has_answer_ = false;
  bool has_few_grids_ = false;
  std::priority_queue<Lead> leads_;
  size_t added_ = 0;
};

// 2, 3, 4, 6, 8, 12 and so on.
std::vector<int> round_counts() {
  std::vector<int> counts;
  for (int power = 2; power < kMostPlannedRanks; power *= 2)
    counts.insert(counts.end(), {power, power + power / 2});
  return counts;
}

bool has_candidates(const Config& config, int world) {
  Candidates candidates(config, world);
  return std::ranges::any_of(candidates.unscheduled(), [&](const Arrangement& arrangement) {
    return !candidates.scheduled(arrangement).empty();
  });
}

// With the trainer's own words on the pinned keys.
void refuse_pins(Config config, int world) {
  Arrangement pins = Arrangement::pinned_in(config);
  if (pins.asks_for_stages() && !config.choice.pinned.contains("parallel.pipeline")) {
    const auto* const counts = std::get_if<BlockCounts>(&pins.parallel.partition);
    pins.parallel.pipeline =
        std::max<int64_t>(counts != nullptr ? std::ssize(*counts) / pins.parallel.chunks : 0, 2);
  }
  pins.apply_to(config);
  check_parallel_keys(config);
  choose_topology(config, world);
}

[[noreturn]] void refuse(const Config& config, int world) {
  Config unpinned = config;
  unpinned.choice.pinned.clear();
  if (has_candidates(unpinned, world)) refuse_pins(config, world);
  std::optional<int> above;
  for (const int ranks : round_counts()) {
    if (!above && ranks > world && has_candidates(config, ranks)) above = ranks;
  }
  std::vector<std::string> nearest;
  for (const std::optional<int> ranks : {round_count_below(config, world), above}) {
    if (ranks) nearest.push_back(with_commas(*ranks));
  }
  throw MisfitError("no layout of this model can run on ", counted(world, "rank"),
                    " and share train.global_batch (", config.train.global_batch,
                    ") evenly. Change that",
                    nearest.empty() ? "" : ", or take " + join(nearest, " or ") + " ranks");
}

}  // namespace

std::vector<Planned> best_layouts(const Config& config, const Hardware& hardware, int world,
                                  size_t count) {
  Pieces pieces(config, hardware, world);
  for (const Goal goal : {Goal::fastest_that_fits, Goal::smallest}) {
    std::vector<Planned> found = Search(pieces, world, goal).run(count);
    if (!found.empty()) return found;
  }
  refuse(config, world);
}

std::optional<int> ranks_that_would_fit(const Config& config, const Hardware& hardware, int world) {
  for (const int ranks : round_counts()) {
    if (ranks <= world) continue;
    Pieces pieces(config, hardware, ranks);
    if (!Search(pieces, ranks, Goal::smallest_that_fits).run(1).empty()) return ranks;
  }
  return {};
}

std::optional<int> round_count_below(const Config& config, int world) {
  const std::vector<int> counts = round_counts();
  for (auto ranks = counts.rbegin(); ranks != counts.rend(); ++ranks) {
    if (*ranks < world && has_candidates(config, *ranks)) return *ranks;
  }
  return {};
}

}  // namespace braid
