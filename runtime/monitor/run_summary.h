#pragma once

#include <deque>
#include <istream>
#include <map>

#include "utils/json_text.h"

namespace braid {

// A summary of a run's metrics.jsonl, in bounded memory.
class RunSummary {
 public:
  explicit RunSummary(std::istream& metrics);

  std::vector<Json> latest_steps() const;

  // Of the latest job, or null.
  Json resumption;
  Json slowdown;
  Json end;
  std::map<Json, Json> stragglers;  // by rank

  // Of the whole run.
  std::map<std::string, Json> evals;  // by set
  Json outer_sync;
  Json fault;
  std::map<std::string, Json> divergences;  // by the checkpoint kept for each
  std::deque<Json> timeline;  // the latest faults, stops by a signal and resumes, in order
  int64_t dropped_events = 0;

 private:
  void begin_job();
  void add_event(const Json& record);
  void add_to_timeline(const Json& record);

  std::deque<std::string> step_lines_;
};

}  // namespace braid
