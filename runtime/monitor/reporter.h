#pragma once

#include "runtime/checkpoint/resume_info.h"
#include "runtime/checkpoint/save_outcome.h"
#include "runtime/checkpoint/training_progress.h"
#include "runtime/health/hash_mismatch.h"
#include "runtime/monitor/console.h"
#include "runtime/monitor/monitor.h"
#include "runtime/monitor/run_folder.h"

namespace braid {

// Tells the console, the run folder and the monitor what happens. Rank 0 has the only one.
class Reporter {
 public:
  // `config` is resolved. `device` is a name for people. Throws InputError if the monitor cannot
  // listen, which leaves the run folder as it was, or if that cannot be had. `config` must outlive
  // it.
  Reporter(const Config& config, Topology topology, const std::string& device, std::string attempt);

  const std::shared_ptr<StragglerBoard>& stragglers() const { return stragglers_; }

  const RunHandle& run() const { return folder_.run(); }

  void notice(const std::string& text) { console_.show("notice", text); }
  void warn(const std::string& text) { console_.show("warning", text); }

  void show_data(const Datasets& data, const TrainingProgress& start);

  // Whether the run's last job had done that step and no more, and then did not evaluate it.
  bool was_cut_short_after(int64_t step) const;

  // One of these two comes before any record. The first leaves the run folder as it was.
  void already_finished(int64_t step, const std::vector<Change>& unused);
  void begin(const TrainingProgress& start, const Datasets& data,
             const std::optional<ResumeInfo>& resume_info);

  void step(const StepRecord& record, bool logged);
  void eval(const EvalRecord& record);
  void outer_sync(const OuterSyncRecord& record);
  void spike(int64_t step, const Json& fields);
  void divergence(int64_t step, const Json& fields);
  void trace(const std::string& text);
  void checkpoint(const SaveOutcome& outcome);

  // How long the last save took, of an earlier job on as many ranks. 0 if there is none.
  double earlier_save_seconds() const { return earlier_save_seconds_; }

  // Of the steps of earlier jobs that this one goes on from. They can be taken once.
  std::vector<StepLoss> take_past_losses() { return std::move(past_losses_); }

  ControlVotes take_requests() { return requests_.take(); }

  // Reports what has changed on the stragglers' board since the last call.
  void review_stragglers(int64_t step);

  void hashes_match(int64_t step) { progress_.set_hash_checked(step); }
  void hashes_differ(int64_t step, const std::vector<HashMismatch>& mismatches);

  void finish(int64_t step, bool has_evaluated);
  // `signals` has, by rank, the stop signal that it got, or 0.
  void stop(int64_t step, bool on_request, std::span<const int> signals);
  void fail(int64_t step, std::string_view reason, const Json& fields = Json::object());

 private:
  void event(std::string_view kind, int64_t step, const Json& fields);
  void end(int64_t step, std::string_view reason, const Json& fields = Json::object());
  void announce(std::string_view kind, int64_t step, Json fields, const std::string& message);
  void recall_earlier_jobs(int64_t step, const ResumeInfo& resume_info);
  void resumed(int64_t step, const ResumeInfo& resume_info);
  void review_ranks(const StragglerBoard::View& view);
  void review_job(const Verdict& verdict);

  const Config& config_;
  std::string attempt_;
  std::shared_ptr<StragglerBoard> stragglers_;
  Progress progress_;
  ControlRequests requests_;
  std::unique_ptr<HttpServer> monitor_;  // null if the config has no port
  RunFolder folder_;
  Console console_;
  StragglerBoard::View reviewed_;
  double earlier_save_seconds_ = 0;
  std::vector<StepLoss> past_losses_;
};

}  // namespace braid
