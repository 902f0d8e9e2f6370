#include "runtime/monitor/progress.h"

#include <algorithm>
#include <cmath>

#include "utils/host.h"

namespace braid {
namespace {

constexpr size_t kMaxEvents = 200;

// The steps over which step time is averaged, for the ETA.
constexpr int64_t kPaceSteps = 50;

std::vector<std::string> joined(std::vector<std::string> names,
                                const std::vector<std::string>& more) {
  names.insert(names.end(), more.begin(), more.end());
  return names;
}

std::vector<std::string> charted(const std::vector<std::string>& metrics) {
  return joined({"loss", "grad_norm", "tokens_per_s", "lr"}, metrics);
}

std::vector<double> values_for(const MetricHistory& history, const Json& record) {
  std::vector<double> values;
  for (const std::string& name : history.names()) values.push_back(number_in(record, name.c_str()));
  return values;
}

struct PastPoint {
  double step;
  std::vector<double> values;
};

// A job that resumed from an earlier step supersedes the records from there on.
void drop_from(std::vector<PastPoint>& points, double step) {
  while (!points.empty() && points.back().step >= step) points.pop_back();
}

}  // namespace

Progress::Progress(Json info, int64_t steps, std::string charted_set,
                   std::vector<std::string> metrics)
    : info_(std::move(info)),
      steps_(steps),
      charted_set_(std::move(charted_set)),
      metrics_(std::move(metrics)),
      start_time_(unix_time()),
      whole_run_(charted(metrics_), MetricHistory::Range::whole_run),
      latest_steps_(charted(metrics_), MetricHistory::Range::latest),
      evaluations_(joined({"loss"}, metrics_), MetricHistory::Range::whole_run) {}

std::vector<StepLoss> Progress::replay_metrics(std::istream& metrics, int64_t step, int64_t curve) {
  std::vector<PastPoint> steps;
  std::vector<PastPoint> evaluations;
  for (std::string line; next_line(metrics, line);) {
    const Json record = parse_record(line);
    const std::string kind = text_in(record, "event");
    const PastPoint point{number_in(record, "step"),
                          values_for(kind == "eval" ? evaluations_ : whole_run_, record)};
    const bool caused_restart = kind == "crash" || kind == "hang" || kind == "hash_mismatch";
    const bool stands = point.step <= static_cast<double>(step) || caused_restart;
    if (kind.empty() || kind == "meeting" || kind == "snapshot" || !stands) continue;
    if (kind == "eval" && text_in(record, "set") == charted_set_ &&
        record.value("curve", Json(1)) == curve) {
      drop_from(evaluations, point.step);
      evaluations.push_back(point);
    }
    if (kind != "step") {
      add_event(record);
      continue;
    }
    drop_from(steps, point.step);
    drop_from(evaluations, point.step);
    steps.push_back(point);
  }
  const std::scoped_lock lock(mutex_);
  std::vector<StepLoss> losses;
  for (const auto& [at, values] : steps) {
    const bool was_applied = std::isfinite(values[1]);  // by its gradient norm
    losses.push_back({static_cast<int64_t>(at), was_applied ? values[0] : NAN});
    whole_run_.add(static_cast<int64_t>(at), values);
    latest_steps_.add(static_cast<int64_t>(at), values);
  }
  for (const auto& [at, values] : evaluations) evaluations_.add(static_cast<int64_t>(at), values);
  return losses;
}

void Progress::add_step(const StepRecord& record) {
  std::vector values{record.loss, record.grad_norm, record.tokens_per_s, record.lr};
  for (const LossMetric& metric : record.metrics) values.push_back(metric.value);
  const std::scoped_lock lock(mutex_);
  whole_run_.add(record.step, values);
  latest_steps_.add(record.step, values);
  latest_.state = "training";
  latest_.step = record;
  if (record.experts) latest_.experts = record.experts;
  latest_.step_time = unix_time();
  latest_.skipped_steps += record.applied ? 0 : 1;
  // The second step replaces the first, which warms up.
  const auto steps =
      static_cast<double>(std::clamp<int64_t>(record.step - latest_.first_step, 1, kPaceSteps));
  const double pace = record.seconds / static_cast<double>(record.global_batch);
  latest_.usual_sample_seconds += (pace - latest_.usual_sample_seconds) / steps;
}

void Progress::add_eval(const EvalRecord& record) {
  const std::scoped_lock lock(mutex_);
  if (record.set == charted_set_)
    evaluations_.add(record.step, values_for(evaluations_, fields_of(record)));
  latest_.evals.insert_or_assign(record.set, record);
}

void Progress::add_outer_sync(const OuterSyncRecord& record) {
  const std::scoped_lock lock(mutex_);
  latest_.outer_sync = record;
}

void Progress::add_event(Json event) {
  const std::scoped_lock lock(mutex_);
  if (events_.size() == kMaxEvents) events_.pop_front();
  events_.push_back(std::make_shared<Json>(std::move(event)));
}

void Progress::set_state(std::string state) {
  const std::scoped_lock lock(mutex_);
  latest_.state = std::move(state);
}

void Progress::set_first_step(int64_t step) {
  const std::scoped_lock lock(mutex_);
  latest_.first_step = step;
  latest_.origin = step - 1;
}

void Progress::set_origin(int64_t step) {
  const std::scoped_lock lock(mutex_);
  latest_.origin = step;
}

void Progress::set_saved(int64_t step) {
  const std::scoped_lock lock(mutex_);
  latest_.saved = step;
}

void Progress::set_hash_checked(int64_t step) {
  const std::scoped_lock lock(mutex_);
  latest_.hash_checked = step;
}

Json Progress::status() const {
  const Latest latest = copy_of(latest_);
  const int64_t step = latest.step ? latest.step->step : latest.first_step - 1;
  Json status = info_;
  status.update({{"state", latest.state},
                 {"step", step},
                 {"steps", steps_},
                 {"unsaved_steps", step - latest.saved.value_or(latest.origin)},
                 {"skipped_steps", latest.skipped_steps},
                 {"elapsed_s", unix_time() - start_time_}});
  if (latest.step) {
    status.update(fields_of(*latest.step));
    status["usual_step_s"] =
        latest.usual_sample_seconds * static_cast<double>(latest.step->global_batch);
    status["left_s"] = latest.usual_sample_seconds * static_cast<double>(latest.step->samples_left);
    status["since_step_s"] = unix_time() - latest.step_time;
  }
  if (latest.experts) {
    status.update(fields_of(*latest.experts));
    status["expert_step"] = latest.experts->step;
    status["expert_tokens"] = latest.experts->tokens;
  }
  for (const auto& [set, eval] : latest.evals) {
    if (set == charted_set_) status.update({{"eval_loss", eval.loss}, {"eval_step", eval.step}});
    for (const auto& [name, value] : eval.metrics) {
      if (set == charted_set_) status["eval_" + name] = value;
    }
    if (!set.empty()) status["eval_losses"][set] = eval.loss;
  }
  if (latest.outer_sync) {
    status.update({{"meeting_step", latest.outer_sync->step},
                   {"meeting_s", latest.outer_sync->seconds},
                   {"meeting_bytes", latest.outer_sync->bytes}});
  }
  if (latest.saved) status["checkpoint_step"] = *latest.saved;
  if (latest.hash_checked) status["hash_checked_step"] = *latest.hash_checked;
  return status;
}

Json Progress::history(MetricHistory::Range range) const {
  Json history = copy_of(range == MetricHistory::Range::latest ? latest_steps_ : whole_run_).json();
  history["eval"] = copy_of(evaluations_).json();
  if (!metrics_.empty()) history["metrics"] = metrics_;
  return history;
}

Json Progress::events() const {
  Json events = Json::array();
  for (const auto& event : copy_of(events_)) events.push_back(*event);
  return events;
}

}  // namespace braid
