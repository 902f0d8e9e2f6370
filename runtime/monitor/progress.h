#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "runtime/monitor/metric_history.h"
#include "runtime/monitor/records.h"

namespace braid {

// The job's live status, charts and events. The trainer's thread writes and the HTTP thread reads;
// readers only copy under the lock, so they cannot stall a step.
class Progress {
 public:
  // `info` is the constant part of the status. One validation set is charted. `metrics` are
  // the loss's own, which steps and evaluations both have.
  Progress(Json info, int64_t steps, std::string charted_set = "",
           std::vector<std::string> metrics = {});

  // On resume, refills the charts and events from earlier jobs' metrics up to `step`. Returns their
  // losses, NaN for a skipped step. Charts only the evaluations of `curve`.
  std::vector<StepLoss> replay_metrics(std::istream& metrics, int64_t step, int64_t curve = 1);

  void add_step(const StepRecord& record);
  void add_eval(const EvalRecord& record);
  void add_outer_sync(const OuterSyncRecord& record);
  void add_event(Json event);
  void set_state(std::string state);
  void set_first_step(int64_t step);
  void set_origin(int64_t step);  // if the run began before this job, and has no checkpoint
  void set_saved(int64_t step);
  void set_hash_checked(int64_t step);

  Json status() const;
  Json history(MetricHistory::Range range) const;
  Json events() const;

 private:
  struct Latest {
    std::string state = "starting";
    int64_t first_step = 1;  // this job's
    int64_t origin = 0;      // from which steps are unsaved, until there is a checkpoint
    std::optional<int64_t> saved;
    std::optional<StepRecord> step;
    double step_time = 0;                     // Unix time
    std::map<std::string, EvalRecord> evals;  // by set
    std::optional<OuterSyncRecord> outer_sync;
    std::optional<ExpertRecord> experts;
    int64_t skipped_steps = 0;
    std::optional<int64_t> hash_checked;
    double usual_sample_seconds = 0;
  };

  template <class Value>
  Value copy_of(const Value& value) const {
    const std::scoped_lock lock(mutex_);
    return value;
  }

  const Json info_;
  const int64_t steps_;
  const std::string charted_set_;
  const std::vector<std::string> metrics_;
  const double start_time_;
  mutable std::mutex mutex_;
  Latest latest_;
  MetricHistory whole_run_;
  MetricHistory latest_steps_;
  MetricHistory evaluations_;
  std::deque<std::shared_ptr<const Json>> events_;
};

}  // namespace braid
