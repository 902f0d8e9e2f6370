#pragma once

#include <ostream>

#include "parallel/comm/topology.h"
#include "runtime/config/config.h"
#include "runtime/data/data_position.h"
#include "runtime/monitor/records.h"

namespace braid {

// What a person watching the job sees: plain lines, which read the same in a log file.
class Console {
 public:
  Console(std::ostream& stream, int64_t steps) : stream_(stream), steps_(steps) {}

  // `config` is resolved. `device` is a name for people.
  void show_job(const Config& config, Topology topology, const std::string& device);

  // The job trains on the samples from `position` to number `end`.
  void show_data(const DataConfig& config, const Datasets& data, const DataPosition& position,
                 int64_t end);

  void show(std::string_view label, const std::string& text);

  // Where the job takes up.
  void begin(int64_t step, int64_t tokens_seen);

  // Takes every step, and shows the `logged` ones, with the rate since the last of those.
  void show_step(const StepRecord& record, bool logged);
  void show_eval(const EvalRecord& record, int decimals = 4);
  void show_outer_sync(const OuterSyncRecord& record);
  void show_end(const std::string& folder);

 private:
  void show_preparing(const DataEntry& entry);

  std::ostream& stream_;
  int64_t steps_;
  int64_t steps_before_ = 0;
  StepRecord last_shown_;
  double seconds_since_shown_ = 0;
  double seconds_in_all_ = 0;
};

}  // namespace braid
