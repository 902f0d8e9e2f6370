// Rank0Reporter's logging of stragglers and hash mismatches.
#include <algorithm>

#include "runtime/monitor/rank0_reporter.h"

namespace braid {
namespace {

// When a whole rack slows down, the console shows this many of its ranks, and the records all.
constexpr size_t kMaxStragglersShown = 8;

std::vector<int> stragglers_only_in(const Verdict& one, const Verdict& other) {
  std::vector<int> ranks;
  std::ranges::set_difference(one.stragglers(), other.stragglers(), std::back_inserter(ranks));
  return ranks;
}

}  // namespace

void Rank0Reporter::review_stragglers(int64_t step) {
  const StragglerBoard::View view = stragglers_->view();
  if (view.enabled != reviewed_.enabled) {
    announce("detector", step, {{"enabled", view.enabled}},
             concat("the straggler detector is now ", view.enabled ? "on" : "off"));
  }
  if (view.enabled && view.verdict != reviewed_.verdict) {
    review_ranks(view);
    review_job(*view.verdict);
  }
  reviewed_ = view;
}

void Rank0Reporter::review_ranks(const StragglerBoard::View& view) {
  const Verdict& verdict = *view.verdict;
  const std::vector<int> named = stragglers_only_in(verdict, *reviewed_.verdict);
  for (size_t i = 0; i < named.size(); ++i) {
    Json fields{{"ranks", {named[i]}}};
    fields.update(rank_json(*view.roster, verdict, named[i]));
    fields["message"] = straggler_text(*view.roster, verdict, named[i]);
    event("straggler", verdict.step, fields);
    if (i < kMaxStragglersShown) console_.show("slow", fields.at("message"));
  }
  if (named.size() > kMaxStragglersShown) {
    console_.show("slow",
                  "and so are " + ranks_text({named.begin() + kMaxStragglersShown, named.end()}));
  }
  const std::vector<int> cleared = stragglers_only_in(*reviewed_.verdict, verdict);
  if (cleared.empty()) return;
  announce("recovered", verdict.step, {{"cleared", cleared}},
           concat(ranks_text(cleared), cleared.size() == 1 ? " is" : " are", " no longer slow"));
}

void Rank0Reporter::review_job(const Verdict& verdict) {
  const std::optional<JobSlowdown>& before = reviewed_.verdict->job;
  if (verdict.job && (!before || before->of_outer_syncs != verdict.job->of_outer_syncs)) {
    announce("slowdown", verdict.step, slowdown_json(*verdict.job), slowdown_text(*verdict.job));
  } else if (!verdict.job && before) {
    announce("recovered", verdict.step, {{"cleared", Json::array()}},
             "the job is back at its usual pace");
  }
}

void Rank0Reporter::hashes_differ(int64_t step, const std::vector<HashMismatch>& mismatches) {
  constexpr ptrdiff_t kMaxListed = 20;
  const std::shared_ptr<const Roster> roster = stragglers_->view().roster;
  Json fields = mismatches.at(0);
  for (const int rank : mismatches.front().ranks)
    fields["hosts"].push_back(roster->ranks.at(rank).host);
  if (roster->topology.islands > 1)
    fields["islands"] = roster->topology.islands_of(mismatches.front().ranks);
  fields["others"] = std::vector(mismatches.begin() + 1,
                                 mismatches.begin() + std::min(std::ssize(mismatches), kMaxListed));
  fields["message"] = mismatch_text(mismatches);
  event("hash_mismatch", step, fields);
  fail(step, "hash_mismatch", Json::object());
}

void Rank0Reporter::announce(std::string_view kind, int64_t step, Json fields,
                             const std::string& message) {
  fields["message"] = message;
  event(kind, step, fields);
  console_.show(kind == "slowdown" ? "slow" : "notice", message);
}

}  // namespace braid
