#pragma once

#include <ostream>

#include "runtime/data/data_position.h"
#include "runtime/monitor/records.h"

namespace braid {

struct JobSummary {
  std::string output;
  Json config;                                             // resolved, as config.json has it
  Json info;                                               // the model and the layout, for /status
  std::vector<std::pair<std::string, std::string>> lines;  // the console's first: label and text
};

// The job's log on standard output: plain labelled lines, which read the same in a file.
class Console {
 public:
  Console(std::ostream& stream, int64_t steps) : stream_(stream), steps_(steps) {}

  void show_job(const JobSummary& job);

  // The job trains on the samples from `position` to number `end`.
  void show_data(const DataConfig& config, const Datasets& data, const DataPosition& position,
                 int64_t end);

  void show(std::string_view label, const std::string& text);

  // Where the job resumes.
  void begin(int64_t step, int64_t tokens_seen);

  // Takes every step, and shows the `logged` ones, with the throughput since the last one shown.
  void show_step(const StepRecord& record, bool logged);
  void show_eval(const EvalRecord& record, int decimals = 4);
  void show_outer_sync(const OuterSyncRecord& record);
  void show_end(const std::string& folder);

 private:
  void show_metrics(const std::vector<LossMetric>& metrics);
  void show_preparing(const DataEntry& entry);

  std::ostream& stream_;
  int64_t steps_;
  int64_t steps_before_ = 0;
  int64_t tokens_shown_ = 0;
  int64_t samples_since_shown_ = 0;
  double seconds_since_shown_ = 0;
  double seconds_in_all_ = 0;
};

}  // namespace braid
