#pragma once

#include <future>

#include "runtime/checkpoint/control_votes.h"
#include "runtime/checkpoint/resume_info.h"
#include "runtime/checkpoint/save_outcome.h"
#include "runtime/checkpoint/training_progress.h"
#include "runtime/health/hash_mismatch.h"
#include "runtime/health/straggler_board.h"
#include "runtime/monitor/records.h"

namespace braid {

// Where the trainer logs what happens. Every rank has one: this class, which discards everything,
// or on rank 0 a Rank0Reporter, like Megatron's print_rank_0. No call communicates.
class Reporter {
 public:
  virtual ~Reporter() = default;

  virtual void notice(const std::string& /*text*/) {}
  virtual void warn(const std::string& /*text*/) {}

  // One of these two comes before any record. The first leaves the run folder unchanged.
  virtual void already_finished(int64_t /*step*/, const std::vector<Change>& /*unused*/) {}
  virtual void begin(const TrainingProgress&, const Datasets&, const std::optional<ResumeInfo>&) {}

  // DPO's reference has been run on so many more pairs, in a job that starts after `step`.
  virtual void reference(int64_t /*step*/, int64_t /*pairs*/, double /*seconds*/) {}

  virtual void step(const StepRecord&, bool /*logged*/) {}
  virtual void outer_sync(const OuterSyncRecord&, bool /*logged*/) {}
  virtual void eval(const EvalRecord&) {}
  virtual void checkpoint(const SaveOutcome&) {}
  virtual void snapshot(const SaveOutcome&) {}
  virtual void spike(int64_t /*step*/, const Json& /*fields*/) {}
  virtual void divergence(int64_t /*step*/, const Json& /*fields*/) {}
  virtual void trace(const std::vector<int>& /*ranks*/) {}
  virtual void hashes_match(int64_t /*step*/) {}
  virtual void hashes_differ(int64_t /*step*/, const std::vector<HashMismatch>&) {}

  // The detector posts its verdicts to that board, and the review logs what has changed there.
  virtual std::shared_ptr<StragglerBoard> stragglers() const { return nullptr; }
  virtual void review_stragglers(int64_t /*step*/) {}

  // One of these three ends the job's records. `signals` has each rank's stop signal, or 0.
  virtual void finish(int64_t /*step*/, bool /*has_evaluated*/) {}
  virtual void stop(int64_t /*step*/, bool /*on_request*/, std::span<const int> /*signals*/) {}
  virtual void fail(int64_t /*step*/, std::string_view /*reason*/, const Json& /*fields*/) {}

  // Ready once the metrics so far are written. Not valid() on other ranks.
  virtual std::shared_future<void> logged() { return {}; }

  // What HTTP clients have asked for since the last call.
  virtual ControlVotes take_requests() { return {}; }

  // From the metrics of the run's earlier jobs: whether the last died between that step and its
  // evaluation; the last save's time on as many ranks, or 0; and the losses (only the first call).
  virtual bool was_cut_short_after(int64_t /*step*/) const { return false; }
  virtual double earlier_save_seconds() const { return 0; }
  virtual std::vector<StepLoss> take_past_losses() { return {}; }
};

}  // namespace braid
