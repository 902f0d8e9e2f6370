#include "runtime/train/health_checks.h"

#include <cmath>
#include <thread>

#include "runtime/config/layout.h"
#include "runtime/job/rank_workload.h"

namespace braid {
namespace {

constexpr std::chrono::seconds kTimeForBlamedRank{3};

std::vector<int64_t> steps_from(const std::vector<int64_t>& ascending, int64_t first) {
  return {std::ranges::lower_bound(ascending, first), ascending.end()};
}

}  // namespace

HealthChecks::HealthChecks(const Config& config, const RankEnvironment& environment, const Job& job,
                           Engine& engine, int64_t first_step, const RunHandle& run,
                           Reporter* reporter)
    : config_(config),
      mesh_(job.mesh()),
      engine_(engine),
      reporter_(reporter),
      flops_per_step_(flops_per_step(config)),
      tracer_(mesh_, steps_from(config.monitor.trace_steps, first_step)),
      faults_(config.health.drills, mesh_, engine.parameters(), run.path()),
      round_start_(mesh_.device()) {
  plan_checks();
  detector_.configure(mesh_, {.amp = 1,
                              .port = std::nullopt,
                              .enabled = config.health.straggler_enabled,
                              .local_rank = environment.local_rank,
                              .ranks_share_devices = job.ranks_share_devices(),
                              .work = work_signature(config, mesh_.topology(), mesh_.rank()),
                              .board = reporter != nullptr ? reporter->stragglers() : nullptr});
}

void HealthChecks::plan_checks() {
  const auto check_of = [&](ReplicaHashCheck::Scope scope) {
    return std::make_unique<ReplicaHashCheck>(engine_.parameters(), engine_.optimizer(), scope,
                                              engine_.outer());
  };
  hash_check_ = check_of(ReplicaHashCheck::Scope::everything);
  saved_state_check_ = check_of(ReplicaHashCheck::Scope::saved_state);
}

// Of a weight that its island has only once, the other islands have what they last shared.
at::Tensor HealthChecks::checked_form(const Parameter& parameter) const {
  const auto has_copies = [&](Axis axis) { return mesh_.group(axis).size() > 1; };
  if (!engine_.optimizer().model().takes_local_steps() ||
      has_copies(parameter.placement().replicated_over) ||
      std::ranges::any_of(parameter.placement().copied_over, has_copies)) {
    return parameter.weight();
  }
  return std::ranges::find(engine_.outer()->parts(), &parameter,
                           [](const OuterOptimizer::Part& part) { return &part.parameter; })
      ->shared;
}

bool HealthChecks::is_due(int64_t every) const {
  return every > 0 && (step_ % every == 0 || step_ == config_.train.steps);
}

// A meeting overwrites an island's copies, and so would hide a difference, or spread it.
bool HealthChecks::checks_hashes() const {
  const int64_t every = config_.health.hash_check_every;
  return is_due(every) || (every > 0 && config_.islands.syncs_after(step_, config_.train.steps));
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
    faults_.flip_due_bits([&](const Parameter& parameter) { return checked_form(parameter); });
    hash_check_->post();
  }
  compute([&] { mesh_.watchers().during({Activity::Kind::update}, work); });
}

double HealthChecks::sync(const std::function<void()>& work) {
  const DeviceEvent start(mesh_.device());
  mesh_.watchers().during({Activity::Kind::outer_sync}, work);
  const DeviceEvent end(mesh_.device());
  const OuterSyncTime time{end.seconds_since(start), end.seconds_since(round_start_)};
  round_start_.record();
  detector_.add_outer_sync(time);
  return time.seconds;
}

std::vector<HashMismatch> HealthChecks::end_step() {
  detector_.end_step();
  faults_.end_step();
  engine_.stage().set_output_hook({});
  if (search_) {
    std::optional<NonFiniteSearch::Finding> finding = search_->finish();
    if (!non_finite_) non_finite_ = std::move(finding);
    search_.reset();
  }
  const std::optional<std::string> trace = tracer_.end_step();
  std::vector<HashMismatch> mismatches = hash_check_->finish();
  if (reporter_ == nullptr) return mismatches;
  if (trace) reporter_->trace(*trace);
  if (mismatches.empty() && checks_hashes()) reporter_->hashes_match(step_);
  return mismatches;
}

std::vector<HashMismatch> HealthChecks::check_saved_state() {
  if (config_.health.hash_check_every > 0) saved_state_check_->post();
  return saved_state_check_->finish();
}

void HealthChecks::stop_for(const std::vector<HashMismatch>& mismatches) {
  if (reporter_ != nullptr) reporter_->hashes_differ(step_, mismatches);
  HostAllGather::of(mesh_.world(), mesh_.device(), step_).wait();  // until that is on record
  // The first rank to fail is the one that is named.
  if (mesh_.rank() != mismatches.at(0).ranks.at(0)) std::this_thread::sleep_for(kTimeForBlamedRank);
  throw std::runtime_error(concat("hash check at step ", step_, ": ", mismatch_text(mismatches)));
}

void HealthChecks::report(bool drain) {
  finish_report();
  const bool can_be_on = config_.health.straggler_enabled || config_.monitor.port;
  if (!can_be_on || !is_due(config_.monitor.log_every)) return;
  detector_.post_report(flops_per_step_, step_, drain);
  if (drain) finish_report();
}

void HealthChecks::finish_report() {
  detector_.finish_report();
  if (reporter_ != nullptr) reporter_->review_stragglers(step_);
}

}  // namespace braid
