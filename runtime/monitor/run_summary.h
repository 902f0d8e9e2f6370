#pragma once

#include <deque>
#include <istream>
#include <map>

#include "utils/json_text.h"

namespace braid {

// What a run's metrics say, in bounded memory.
class RunSummary {
 public:
  explicit RunSummary(std::istream& metrics);

  std::vector<Json> latest_steps() const;

  // These are the latest job's, or null.
  Json resumption;
  Json slowdown;
  Json end;
  std::map<Json, Json> stragglers;  // by rank

  // These are the whole run's.
  std::map<std::string, Json> evals;  // by set
  Json outer_sync;
  Json fault;
  std::map<std::string, Json> divergences;  // by the checkpoint that was kept for it
  std::deque<Json> timeline;  // the last faults, stops by a signal and resumptions, in order
  int64_t dropped_events = 0;

 private:
  void begin_job();
  void add_event(const Json& record);
  void add_to_timeline(const Json& record);

  std::deque<std::string> step_lines_;
};

}  // namespace braid
