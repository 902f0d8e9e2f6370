#include "runtime/monitor/run_summary.h"

#include <algorithm>
#include <array>

#include "runtime/monitor/records.h"

namespace braid {
namespace {

constexpr size_t kStepsForRate = 50;
constexpr size_t kMaxTimeline = 12;

bool is_fault(const Json& record) {
  constexpr std::array kFaults{"crash",      "hang",    "hash_mismatch",     "spike",
                               "divergence", "skipped", "checkpoint_failed", "checkpoint_damaged"};
  const std::string reason = text_in(record, "reason");
  return std::ranges::count(kFaults, text_in(record, "event")) > 0 || reason == "non-finite" ||
         reason == "bad_input";
}

}  // namespace

RunSummary::RunSummary(std::istream& metrics) {
  for (std::string line; next_line(metrics, line);) {
    // Nearly all lines are steps, and only the last few of those are worth parsing.
    if (!line.starts_with(R"({"event":"step",)")) {
      add_event(parse_record(line));
      continue;
    }
    if (line.starts_with(R"({"event":"step","step":1,)")) begin_job();
    step_lines_.push_back(line);
    if (step_lines_.size() > kStepsForRate) step_lines_.pop_front();
  }
}

std::vector<Json> RunSummary::latest_steps() const {
  std::vector<Json> steps;
  steps.reserve(step_lines_.size());
  for (const std::string& line : step_lines_) steps.push_back(parse_record(line));
  std::erase(steps, Json());
  return steps;
}

void RunSummary::begin_job() {
  // Without a launcher, nothing records a kill.
  if (const std::vector<Json> steps = latest_steps(); end.is_null() && !steps.empty()) {
    fault = {{"event", "crash"},
             {"step", number_in(steps.back(), "step") + 1},
             {"time", number_in(steps.back(), "time")},
             {"message", "the job was killed or crashed, and left no word of why"}};
    add_to_timeline(fault);
  }
  step_lines_.clear();
  stragglers.clear();
  resumption = slowdown = end = Json();
}

void RunSummary::add_event(const Json& record) {
  const std::string kind = text_in(record, "event");
  if (kind == "resume") {
    begin_job();
    resumption = record;
  }
  if (kind == "eval") evals[text_in(record, "set")] = record;
  if (kind == "divergence") divergences.try_emplace(text_in(record, "path"), record);
  if (kind == "meeting") outer_sync = record;
  if (kind == "end") end = record;
  if (kind == "slowdown") slowdown = record;
  if (kind == "straggler") stragglers[record.value("rank", Json())] = record;
  if (kind == "detector") stragglers.clear();
  if (kind == "detector" || (kind == "recovered" && record.value("cleared", Json()).empty()))
    slowdown = Json();
  if (kind == "recovered") {
    for (const Json& rank : record.value("cleared", Json())) stragglers.erase(rank);
  }
  if (is_fault(record)) fault = record;
  if (is_fault(record) || kind == "resume" || (kind == "end" && record.contains("signal")))
    add_to_timeline(record);
}

void RunSummary::add_to_timeline(const Json& record) {
  const auto is_skip = [](const Json& item) { return text_in(item, "event") == "skipped"; };
  if (is_skip(record) && !timeline.empty() && is_skip(timeline.back())) return;
  timeline.push_back(record);
  if (timeline.size() <= kMaxTimeline) return;
  timeline.pop_front();
  ++dropped_events;
}

}  // namespace braid
