#include "runtime/train/health_checks.h"

#include <cmath>
#include <thread>
#include <utility>

#include "runtime/bootstrap/failure.h"
#include "runtime/monitor/trace_files.h"

namespace braid {
namespace {

constexpr std::chrono::seconds kTimeForBlamedRank{3};

std::vector<int64_t> steps_from(const std::vector<int64_t>& ascending, int64_t first) {
  return {std::ranges::lower_bound(ascending, first), ascending.end()};
}

}  // namespace

HealthChecks::HealthChecks(const HealthConfig& health, const MonitorConfig& monitor,
                           Options options, Engine& engine, const Islands& islands,
                           const RunHandle& run, Reporter& reporter)
    : health_(health),
      monitor_(monitor),
      options_(std::move(options)),
      mesh_(engine.optimizer().model().mesh()),
      engine_(engine),
      islands_(islands),
      reporter_(reporter),
      tracer_(mesh_, steps_from(monitor.trace_steps, options_.steps.begin),
              traced_ranks(monitor, mesh_.world().size()), run.path()),
      faults_(health.drills, mesh_, engine.parameters(), run.path()) {
  plan_hash_checks();
  options_.stragglers.enabled = health.straggler_enabled;
  options_.stragglers.board = reporter.stragglers();
  detector_.configure(mesh_, options_.stragglers);
}

void HealthChecks::plan_hash_checks() {
  const auto check_of = [&](ReplicaHashCheck::Scope scope) {
    return std::make_unique<ReplicaHashCheck>(engine_.parameters(), engine_.optimizer(), scope,
                                              islands_.outer_state());
  };
  hash_check_ = check_of(ReplicaHashCheck::Scope::everything);
  saved_state_check_ = check_of(ReplicaHashCheck::Scope::saved_state);
}

bool HealthChecks::is_due(int64_t every) const {
  return every > 0 && (step_ % every == 0 || step_ + 1 == options_.steps.end);
}

// An outer sync overwrites the replicas, and so would hide a corrupt one or spread it.
bool HealthChecks::checks_hashes() const {
  const int64_t every = health_.hash_check_every;
  return is_due(every) || (every > 0 && islands_.syncs_after(step_));
}

void HealthChecks::begin_step(int64_t step, bool follows_skip) {
  step_ = step;
  mesh_.flight_recorder().begin_step(step);
  tracer_.begin_step(step);
  faults_.begin_step(step);
  if (follows_skip) search_.emplace(engine_.parameters(), engine_.optimizer().model(), step);
  if (!follows_skip) non_finite_.reset();
  if (search_ || faults_.injects_nan()) hook_layer_outputs();
}

void HealthChecks::hook_layer_outputs() {
  engine_.stage().set_output_hook(
      [this](int64_t place, const std::string& layer, const at::Tensor& given) {
        at::Tensor output = faults_.injects_nan() ? given.mul(NAN) : given;
        if (search_) search_->check_output(place, layer, output);
        return output;
      });
}

void HealthChecks::load(const std::function<void()>& work) {
  const StragglerDetector::Scope timed = detector_.loading();
  mesh_.watchers().during({Activity::Kind::load}, work);
}

void HealthChecks::compute(const std::function<void()>& work) {
  const StragglerDetector::Scope timed = detector_.compute();
  work();
}

void HealthChecks::update(const std::function<void()>& work) {
  if (checks_hashes()) {
    faults_.flip_due_bits(std::bind_front(&Islands::replicated_copy, &islands_));
    hash_check_->post();
  }
  compute([&] { mesh_.watchers().during({Activity::Kind::update}, work); });
}

std::vector<HashMismatch> HealthChecks::end_step(int64_t tokens, double load) {
  ++unreported_steps_;
  unreported_tokens_ += tokens;
  if (islands_.syncs_after(step_)) detector_.add_outer_sync(islands_.last_sync_time());
  detector_.end_step(load);
  faults_.end_step();
  engine_.stage().set_output_hook({});
  if (search_) {
    std::optional<NonFiniteSearch::Finding> finding = search_->finish();
    if (!non_finite_) non_finite_ = std::move(finding);
    search_.reset();
  }
  const bool has_trace = tracer_.end_step();
  std::vector<HashMismatch> mismatches = hash_check_->finish();
  if (has_trace) reporter_.trace(tracer_.ranks());
  if (mismatches.empty() && checks_hashes()) reporter_.hashes_match(step_);
  return mismatches;
}

std::vector<HashMismatch> HealthChecks::check_saved_state() {
  if (health_.hash_check_every > 0) saved_state_check_->post();
  return saved_state_check_->finish();
}

void HealthChecks::stop_for(const std::vector<HashMismatch>& mismatches) {
  reporter_.hashes_differ(step_, mismatches);
  HostAllGather::of(mesh_.world(), mesh_.device(), step_).wait();  // until rank 0 has logged it
  // The launcher names the first rank to fail, so the corrupt one goes first.
  if (mesh_.rank() != mismatches.at(0).ranks.at(0)) std::this_thread::sleep_for(kTimeForBlamedRank);
  throw FailureError(
      {.message = concat("hash check at step ", step_, ": ", mismatch_text(mismatches)),
       .taints_state = true});
}

void HealthChecks::report(bool drain) {
  finish_report();
  const bool can_be_on = health_.straggler_enabled || monitor_.port;
  if (!can_be_on || !is_due(monitor_.log_every)) return;
  const double tokens = static_cast<double>(std::exchange(unreported_tokens_, 0)) /
                        static_cast<double>(std::exchange(unreported_steps_, 0));
  detector_.post_report(options_.flops_per_token * tokens, step_, drain);
  if (drain) finish_report();
}

void HealthChecks::finish_report() {
  detector_.finish_report();
  reporter_.review_stragglers(step_);
}

}  // namespace braid
