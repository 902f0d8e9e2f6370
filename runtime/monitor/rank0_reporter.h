#pragma once

#include "runtime/config/monitor_config.h"
#include "runtime/monitor/console.h"
#include "runtime/monitor/monitor.h"
#include "runtime/monitor/reporter.h"
#include "runtime/monitor/run_folder.h"

namespace braid {

// Logs to the console, the run folder (metrics.jsonl and TensorBoard) and the HTTP monitor.
class Rank0Reporter final : public Reporter {
 public:
  // Locks the run folder. Throws InputError if it cannot or, before touching the folder, if the
  // monitor cannot listen. The config's sections must outlive it.
  Rank0Reporter(JobSummary job, std::string attempt, const MonitorConfig& monitor,
                const TrainConfig& train, const DataConfig& data, bool detects_stragglers);

  const RunHandle& run() const { return folder_.run(); }

  void notice(const std::string& text) override { console_.show("notice", text); }
  void warn(const std::string& text) override { console_.show("warning", text); }
  void already_finished(int64_t step, const std::vector<Change>& unused) override;
  void begin(const TrainingProgress& start, const Datasets& data,
             const std::optional<ResumeInfo>& resume) override;
  void reference(int64_t step, int64_t pairs, double seconds) override;
  void step(const StepRecord& record, bool logged) override;
  void outer_sync(const OuterSyncRecord& record, bool logged) override;
  void eval(const EvalRecord& record) override;
  void checkpoint(const SaveOutcome& outcome) override;
  void snapshot(const SaveOutcome& outcome) override;
  void spike(int64_t step, const Json& fields) override;
  void divergence(int64_t step, const Json& fields) override;
  void trace(const std::vector<int>& ranks) override;
  void hashes_match(int64_t step) override { progress_.set_hash_checked(step); }
  void hashes_differ(int64_t step, const std::vector<HashMismatch>& mismatches) override;
  std::shared_ptr<StragglerBoard> stragglers() const override { return stragglers_; }
  void review_stragglers(int64_t step) override;
  void finish(int64_t step, bool has_evaluated) override;
  void stop(int64_t step, bool on_request, std::span<const int> signals) override;
  void fail(int64_t step, std::string_view reason, const Json& fields) override;
  std::shared_future<void> logged() override { return folder_.written(); }
  ControlVotes take_requests() override { return requests_.take(); }
  bool was_cut_short_after(int64_t step) const override;
  double earlier_save_seconds() const override { return earlier_save_seconds_; }
  std::vector<StepLoss> take_past_losses() override { return std::move(past_losses_); }

 private:
  void event(std::string_view kind, int64_t step, const Json& fields);
  void end(int64_t step, std::string_view reason, const Json& fields = Json::object());
  void announce(std::string_view kind, int64_t step, Json fields, const std::string& message);
  void recall_earlier_jobs(int64_t step, const ResumeInfo& resume);
  void resumed(int64_t step, const ResumeInfo& resume);
  void review_ranks(const StragglerBoard::View& view);
  void review_job(const Verdict& verdict);

  JobSummary job_;
  std::string attempt_;
  const TrainConfig& train_;
  const DataConfig& data_;
  int64_t asked_port_;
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
