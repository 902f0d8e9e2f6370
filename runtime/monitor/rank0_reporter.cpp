#include "runtime/monitor/rank0_reporter.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>

#include "runtime/config/checkpoint_config.h"
#include "runtime/model/losses/losses.h"
#include "runtime/monitor/records.h"
#include "runtime/monitor/run_summary.h"
#include "utils/run_files.h"

namespace braid {
namespace {

std::string charted_set(const DataConfig& data) {
  return data.validation.empty() ? "" : data.validation.front().label();
}

std::vector<std::string> metric_names(const LossConfig& config) {
  const std::shared_ptr<const Loss> loss = make_loss(config);
  return loss ? loss->metric_names() : std::vector<std::string>();
}

}  // namespace

Rank0Reporter::Rank0Reporter(JobSummary job, std::string attempt, const MonitorConfig& monitor,
                             const TrainConfig& train, const DataConfig& data,
                             bool detects_stragglers)
    : job_(std::move(job)),
      attempt_(std::move(attempt)),
      train_(train),
      data_(data),
      asked_port_(monitor.port.value_or(0)),
      stragglers_(std::make_shared<StragglerBoard>(detects_stragglers)),
      progress_(job_.info, train.steps, charted_set(data), metric_names(train.loss)),
      monitor_(monitor.port ? start_monitor(monitor.host, static_cast<int>(asked_port_), progress_,
                                            *stragglers_, requests_)
                            : nullptr),
      folder_(job_.output, job_.config, [this](const std::string& text) { warn(text); }),
      console_(std::cout, train.steps),
      reviewed_(stragglers_->view()) {
  console_.show_job(job_);
}

bool Rank0Reporter::was_cut_short_after(int64_t step) const {
  std::ifstream metrics(run().path() / kMetricsName);
  const RunSummary summary(metrics);
  const std::vector<Json> steps = summary.latest_steps();
  const std::string reason = text_in(summary.end, "reason");
  const bool gave_up_evaluating =
      reason == "finished" && summary.end.value("evaluated", Json(true)) == false;
  return number_in(steps.empty() ? summary.resumption : steps.back(), "step") ==
             static_cast<double>(step) &&
         (summary.end.is_null() || reason == "crash" || reason == "hang" ||
          reason == "interrupted" || reason == "bad_input" || gave_up_evaluating);
}

void Rank0Reporter::already_finished(int64_t step, const std::vector<Change>& unused) {
  for (const Change& change : unused) console_.show("unused", change.text());
  console_.show("done", concat("the run in ", job_.output, " is at step ", step,
                               " already, and train.steps is ", train_.steps,
                               ". To train, raise train.steps or set another output"));
}

void Rank0Reporter::begin(const TrainingProgress& start, const Datasets& data,
                          const std::optional<ResumeInfo>& resume) {
  const int64_t steps_done = start.step;
  console_.show_data(
      data_, data, start.data,
      start.data.samples +
          train_.batches().skipping(data_.skip_steps).samples_between(steps_done, train_.steps));
  console_.begin(steps_done, start.tokens_seen);
  progress_.set_first_step(steps_done + 1);
  const std::vector<std::string> notices =
      folder_.begin(steps_done + 1, resume && resume->is_own,
                    DataFingerprints::of(data_, train_, data), monitor_ ? monitor_->url() : "");
  if (resume) resumed(steps_done, *resume);
  if (monitor_) {
    const bool moved = asked_port_ != 0 && asked_port_ != monitor_->port();
    console_.show("monitor",
                  concat(monitor_->url(), "/ui",
                         moved ? concat("  (port ", asked_port_, " was not free)") : ""));
  }
  for (const std::string& text : notices) notice(text);
}

void Rank0Reporter::recall_earlier_jobs(int64_t step, const ResumeInfo& resume) {
  std::ifstream metrics(run().path() / kMetricsName);
  past_losses_ = progress_.replay_metrics(metrics, step, folder_.curve_of(charted_set(data_)));
  const int64_t on_disk = resume.is_snapshot ? resume.step_on_disk : step;
  resume.has_checkpoint ? progress_.set_saved(on_disk) : progress_.set_origin(on_disk);
  if (std::ranges::count(resume.changes, "ranks", &Change::key) > 0) return;
  for (const Json& record : progress_.events()) {
    if (number_in(record, "save_s") > 0) earlier_save_seconds_ = number_in(record, "save_s");
  }
}

void Rank0Reporter::resumed(int64_t step, const ResumeInfo& resume) {
  if (resume.is_own) recall_earlier_jobs(step, resume);
  for (const std::string& text : resume.skipped)
    event("checkpoint_damaged", step, {{"message", text}});
  const Json parts =
      resume.is_own ? Json(kStatePartNames) : job_.config.at("checkpoint").at("restore");
  const std::string message =
      concat("from ", resume.folder, resume.is_own ? "" : ", taking its " + join(parts, ", "));
  console_.show("resume", message);
  Json changes = Json::object();
  for (const Change& change : resume.changes) {
    changes[change.key] = {{"from", change.before}, {"to", change.after}};
    console_.show("changed", change.text());
  }
  if (resume.resets_optimizer) {
    console_.show("notice",
                  "the weights, the step and the data's position are kept. The new optimizer's "
                  "state starts afresh, for all parameters");
  }
  event("resume", step,
        {{"path", resume.is_snapshot ? Json() : Json(resume.folder)},
         {"snapshot", resume.is_snapshot},
         {"restored", parts},
         {"changes", changes},
         {"load_s", resume.seconds},
         {"bytes_read", resume.bytes_read},
         {"message", message}});
}

void Rank0Reporter::checkpoint(const SaveOutcome& outcome) {
  if (!outcome.failure.empty()) {
    const std::string message = concat("step ", outcome.step, " was not saved: ", outcome.failure);
    warn(message);
    return event("checkpoint_failed", outcome.step,
                 {{"ranks", {outcome.failed_rank}}, {"message", message}});
  }
  const Json pruned = outcome.pruned;
  const std::string message = concat(outcome.folder.string(), " (", bytes_text(outcome.bytes),
                                     " in ", fixed(outcome.seconds, 2), " s)",
                                     pruned.empty() ? "" : ", and pruned " + json_text(pruned));
  console_.show("saved", message);
  event("checkpoint", outcome.step,
        {{"path", outcome.folder},
         {"bytes", outcome.bytes},
         {"held_s", outcome.stall_seconds},
         {"save_s", outcome.seconds},
         {"pruned", pruned},
         {"message", message}});
  progress_.set_saved(outcome.step);
  for (const std::string& text : outcome.warnings) warn(text);
}

// Not an event(), since there is one every few seconds.
void Rank0Reporter::snapshot(const SaveOutcome& outcome) {
  if (!outcome.failure.empty()) {
    return warn(
        "this job takes no snapshots in memory from now on, so a restart may go back to the last "
        "checkpoint. "
        "On " +
        outcome.failure);
  }
  folder_.record(
      "snapshot", outcome.step,
      {{"bytes", outcome.bytes}, {"cost_s", outcome.stall_seconds}, {"save_s", outcome.seconds}});
  for (const std::string& text : outcome.warnings) warn(text);
}

void Rank0Reporter::reference(int64_t step, int64_t pairs, double seconds) {
  event("reference", step,
        {{"pairs", pairs},
         {"seconds", seconds},
         {"message", concat("log-probabilities of ", counted(pairs, "pair"), " in ",
                            duration_text(seconds))}});
}

void Rank0Reporter::step(const StepRecord& record, bool logged) {
  folder_.record("step", record.step, fields_of(record));
  progress_.add_step(record);
  console_.show_step(record, logged);
  if (record.applied) return;
  Json fields{{"reason", std::isfinite(record.loss) ? "non-finite gradient" : "non-finite loss"}};
  if (!record.skipped_in.empty()) fields["islands"] = record.skipped_in;
  event("skipped", record.step, fields);
}

// Not an event(): syncs are routine, and would crowd out the dashboard's other events.
void Rank0Reporter::outer_sync(const OuterSyncRecord& record, bool logged) {
  folder_.record("meeting", record.step, fields_of(record));
  progress_.add_outer_sync(record);
  if (logged) console_.show_outer_sync(record);
}

void Rank0Reporter::eval(const EvalRecord& record) {
  Json fields = fields_of(record);
  if (const int64_t curve = folder_.curve_of(record.set); curve > 1) fields["curve"] = curve;
  event("eval", record.step, fields);
  progress_.add_eval(record);
  console_.show_eval(record);
}

void Rank0Reporter::spike(int64_t step, const Json& fields) {
  event("spike", step, fields);
  console_.show("spike", fields.at("message"));
}

void Rank0Reporter::divergence(int64_t step, const Json& fields) {
  event("divergence", step, fields);
  warn(fields.at("message"));
}

void Rank0Reporter::trace(const std::vector<int>& ranks) {
  console_.show("trace", concat(folder_.write_trace(ranks).string(),
                                ", for ui.perfetto.dev or chrome://tracing"));
}

void Rank0Reporter::finish(int64_t step, bool has_evaluated) {
  end(step, "finished", has_evaluated ? Json::object() : Json{{"evaluated", false}});
  progress_.set_state("finished");
  console_.show_end(run().name());
}

void Rank0Reporter::stop(int64_t step, bool on_request, std::span<const int> signals) {
  std::vector<int> signalled;
  for (int rank = 0; rank < std::ssize(signals); ++rank) {
    if (signals[rank] != 0) signalled.push_back(rank);
  }
  std::string why = on_request ? "on request" : "for train.max_minutes";
  if (on_request || signalled.empty()) {
    end(step, on_request ? "stopped" : "time_limit");
  } else {
    const std::string name = signal_name(signals[signalled.front()]);
    why = concat("on ", name,
                 signalled.size() < signals.size() ? " to " + ranks_text(signalled) : "");
    end(step, "signal",
        {{"signal", name}, {"signalled", signalled}, {"message", "saved and stopped " + why}});
  }
  progress_.set_state("stopped");
  std::string text =
      concat("after step ", step, ", ", why, ". The same command goes on from there");
  if (run().has_moved()) text += ", with " + shell_quote("output=" + run().name().string());
  console_.show("stopped", text);
}

void Rank0Reporter::fail(int64_t step, std::string_view reason, const Json& fields) {
  end(step, reason, fields);
  progress_.set_state("failed");
}

void Rank0Reporter::end(int64_t step, std::string_view reason, const Json& fields) {
  Json all{{"reason", reason}, {"attempt", attempt_}};
  all.update(fields);
  event("end", step, all);
}

void Rank0Reporter::event(std::string_view kind, int64_t step, const Json& fields) {
  progress_.add_event(folder_.record(kind, step, fields));
}

}  // namespace braid
