#pragma once

#include "runtime/health/mismatch.h"
#include "runtime/monitor/console.h"
#include "runtime/monitor/monitor.h"
#include "runtime/monitor/run_folder.h"

namespace braid {

// Tells the console, the run folder and the monitor what happens. Rank 0 has the only one.
class Reporter {
 public:
  // `config` is resolved. `device` is a name for people. Throws InputError if the monitor cannot
  // listen, which leaves the run folder as it was, or if that cannot be written.
  Reporter(const Config& config, Topology topology, const std::string& device,
           const SplitSamples& samples);

  const std::shared_ptr<StragglerBoard>& stragglers() const { return stragglers_; }

  void notice(const std::string& text) { console_.show("notice", text); }
  void step(const StepRecord& record, bool logged);
  void eval(const EvalRecord& record);
  void trace(const std::string& text);

  // Reports what has changed on the stragglers' board since the last call.
  void review_stragglers(int64_t step);

  void copies_agree(int64_t step) { progress_.set_copies_checked(step); }
  void copies_differ(int64_t step, const std::vector<Mismatch>& mismatches);

  void finish(int64_t step);
  void fail(int64_t step, std::string_view reason);

 private:
  void event(std::string_view kind, int64_t step, const Json& fields);
  void announce(std::string_view kind, int64_t step, Json fields, const std::string& message);
  void review_ranks(int64_t step, const StragglerBoard::View& view);
  void review_job(int64_t step, const Verdict& verdict);

  std::shared_ptr<StragglerBoard> stragglers_;
  Progress progress_;
  std::unique_ptr<HttpServer> monitor_;  // null if the config has no port
  RunFolder folder_;
  Console console_;
  StragglerBoard::View reviewed_;
};

}  // namespace braid
