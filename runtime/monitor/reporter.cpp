#include "runtime/monitor/reporter.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>

#include "runtime/config/keys.h"
#include "runtime/model/specs.h"
#include "runtime/monitor/records.h"
#include "runtime/monitor/run_summary.h"
#include "utils/run_files.h"

namespace braid {
namespace {

Json job_info(const Config& config, Topology topology, const std::string& device) {
  const Json json = config_json(config);
  const Architecture model = config.architecture();
  Json info{{"name", config.output},
            {"family", json.at("model").at("family")},
            {"parameters", parameter_count(model)},
            {"device", device},
            {"precision", json.at("train").at("precision")},
            {"layout",
             {{"world", topology.world()},
              {"tensor", topology.tensor},
              {"pipeline", topology.pipeline},
              {"data", topology.data},
              {"islands", topology.islands},
              {"context", topology.context},
              {"expert", topology.expert}}}};
  for (int64_t block = 0; block < model.layers; ++block) {
    if (model.has_experts(block)) info["expert_layers"].push_back(block);
  }
  return info;
}

std::string charted_set(const Config& config) {
  return config.data.validation.empty() ? "" : config.data.validation.front().label();
}

}  // namespace

Reporter::Reporter(const Config& config, Topology topology, const std::string& device,
                   std::string attempt)
    : config_(config),
      attempt_(std::move(attempt)),
      stragglers_(std::make_shared<StragglerBoard>(config.health.straggler_enabled)),
      progress_(job_info(config, topology, device), config.train.steps, charted_set(config)),
      monitor_(config.monitor.port
                   ? start_monitor(config.monitor.host, static_cast<int>(*config.monitor.port),
                                   progress_, *stragglers_, requests_)
                   : nullptr),
      folder_(config, [this](const std::string& text) { warn(text); }),
      console_(std::cout, config.train.steps),
      reviewed_(stragglers_->view()) {
  console_.show_job(config, topology, device);
}

void Reporter::show_data(const Datasets& data, const TrainingProgress& start) {
  const int64_t left = (config_.train.steps - start.step) * config_.train.global_batch;
  console_.show_data(config_.data, data, start.data, start.data.samples + left);
}

bool Reporter::was_cut_short_after(int64_t step) const {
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

void Reporter::already_finished(int64_t step, const std::vector<Change>& unused) {
  for (const Change& change : unused) console_.show("unused", change.text());
  console_.show("done", concat("the run in ", config_.output, " is at step ", step,
                               " already, and train.steps is ", config_.train.steps,
                               ". To train, raise train.steps or set another output"));
}

void Reporter::begin(const TrainingProgress& start, const Datasets& data,
                     const std::optional<ResumeInfo>& resume_info) {
  const int64_t steps_done = start.step;
  console_.begin(steps_done, start.tokens_seen);
  progress_.set_first_step(steps_done + 1);
  const std::vector<std::string> notices =
      folder_.begin(steps_done + 1, resume_info && resume_info->is_own,
                    DataFingerprints::of(config_, data), monitor_ ? monitor_->url() : "");
  if (resume_info) resumed(steps_done, *resume_info);
  if (monitor_) {
    const int64_t asked = config_.monitor.port.value_or(0);
    const bool moved = asked != 0 && asked != monitor_->port();
    console_.show("monitor", concat(monitor_->url(), "/ui",
                                    moved ? concat("  (port ", asked, " was not free)") : ""));
  }
  for (const std::string& text : notices) notice(text);
}

void Reporter::recall_earlier_jobs(int64_t step, const ResumeInfo& resume_info) {
  std::ifstream metrics(run().path() / kMetricsName);
  past_losses_ = progress_.replay_metrics(metrics, step, folder_.curve_of(charted_set(config_)));
  progress_.set_saved(step);
  if (std::ranges::count(resume_info.changes, "ranks", &Change::key) > 0) return;
  for (const Json& record : progress_.events()) {
    if (number_in(record, "save_s") > 0) earlier_save_seconds_ = number_in(record, "save_s");
  }
}

void Reporter::resumed(int64_t step, const ResumeInfo& resume_info) {
  if (resume_info.is_own) recall_earlier_jobs(step, resume_info);
  for (const std::string& text : resume_info.skipped)
    event("checkpoint_damaged", step, {{"message", text}});
  const Json parts =
      config_json(resume_info.is_own ? Config() : config_).at("checkpoint").at("restore");
  const std::string message = concat("from ", resume_info.folder,
                                     resume_info.is_own ? "" : ", taking its " + join(parts, ", "));
  console_.show("resume", message);
  Json changes = Json::object();
  for (const Change& change : resume_info.changes) {
    changes[change.key] = {{"from", change.before}, {"to", change.after}};
    console_.show("changed", change.text());
  }
  event("resume", step,
        {{"path", resume_info.folder},
         {"restored", parts},
         {"changes", changes},
         {"load_s", resume_info.seconds},
         {"bytes_read", resume_info.bytes_read},
         {"message", message}});
}

void Reporter::checkpoint(const SaveOutcome& outcome) {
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

void Reporter::step(const StepRecord& record, bool logged) {
  folder_.record("step", record.step, fields_of(record));
  progress_.add_step(record);
  console_.show_step(record, logged);
  if (record.applied) return;
  Json fields{{"reason", std::isfinite(record.loss) ? "non-finite gradient" : "non-finite loss"}};
  if (!record.skipped_in.empty()) fields["islands"] = record.skipped_in;
  event("skipped", record.step, fields);
}

// They are routine, and would crowd out the dashboard's events and the console's lines.
void Reporter::outer_sync(const OuterSyncRecord& record) {
  folder_.record("meeting", record.step, fields_of(record));
  progress_.add_outer_sync(record);
  const bool follows_logged_step =
      record.step % config_.monitor.log_every < config_.islands.sync_every;
  if (follows_logged_step || record.step == config_.train.steps) console_.show_outer_sync(record);
}

void Reporter::eval(const EvalRecord& record) {
  Json fields = fields_of(record);
  if (const int64_t curve = folder_.curve_of(record.set); curve > 1) fields["curve"] = curve;
  event("eval", record.step, fields);
  progress_.add_eval(record);
  console_.show_eval(record);
}

void Reporter::spike(int64_t step, const Json& fields) {
  event("spike", step, fields);
  console_.show("spike", fields.at("message"));
}

void Reporter::divergence(int64_t step, const Json& fields) {
  event("divergence", step, fields);
  warn(fields.at("message"));
}

void Reporter::trace(const std::string& text) {
  try {
    console_.show("trace", concat(folder_.write_trace(text).string(),
                                  ", for ui.perfetto.dev or chrome://tracing"));
  } catch (const std::system_error& error) {
    warn("the trace is lost: " + run().with_real_paths(error.what()));
  }
}

void Reporter::finish(int64_t step, bool has_evaluated) {
  end(step, "finished", has_evaluated ? Json::object() : Json{{"evaluated", false}});
  progress_.set_state("finished");
  console_.show_end(run().name());
}

void Reporter::stop(int64_t step, bool on_request, std::span<const int> signals) {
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
  console_.show(
      "stopped",
      concat("after step ", step, ", ", why, ". The same command goes on from there",
             run().has_moved() ? ", with " + shell_quote("output=" + run().name().string()) : ""));
}

void Reporter::fail(int64_t step, std::string_view reason, const Json& fields) {
  end(step, reason, fields);
  progress_.set_state("failed");
}

void Reporter::end(int64_t step, std::string_view reason, const Json& fields) {
  Json all{{"reason", reason}, {"attempt", attempt_}};
  all.update(fields);
  event("end", step, all);
}

void Reporter::event(std::string_view kind, int64_t step, const Json& fields) {
  progress_.add_event(folder_.record(kind, step, fields));
}

}  // namespace braid
