#include "runtime/train/trainer.h"

#include "optimizer/learning_rate.h"
#include "optimizer/norms.h"
#include "runtime/bootstrap/stop_signal.h"
#include "runtime/config/layout.h"
#include "runtime/monitor/step_meter.h"
#include "runtime/train/checkpoint_manager.h"
#include "runtime/train/health_checks.h"
#include "runtime/train/loss_monitor.h"
#include "runtime/train/non_finite_failure.h"
#include "runtime/train/outer_sync.h"
#include "runtime/train/validation.h"

namespace braid {
namespace {

// Skipped steps change no weight, so this many in a row will not mend themselves.
constexpr int64_t kMaxSkipsInARow = 20;
constexpr int64_t kMaxSkipsAtTheEnd = 5;

StepWork step_work(const RankSetup& setup, const Job& job) {
  return {setup.config.train.global_batch * setup.config.data.sequence_length,
          flops_per_step(setup.config) / setup.environment.world * job.ranks_on_gpu()};
}

SampleOrder training_order(const RankSetup& setup, const TrainingProgress& position) {
  const Config& config = setup.config;
  return position.data.order(
      setup.data, config.data.shuffle ? std::optional<uint64_t>(config.train.seed) : std::nullopt);
}

BatchLoader training_loader(const RankSetup& setup, const Mesh& mesh,
                            const TrainingProgress& position) {
  const TrainConfig& train = setup.config.train;
  std::vector<int64_t> skipped =
      position.samples_to_skip(train.global_batch, setup.config.data.skip_steps);
  const int64_t first = position.data.samples;
  const int64_t batches = train.steps - position.step + std::ssize(skipped);
  return make_loader(setup.config, mesh, training_order(setup, position),
                     {first, first + batches * train.global_batch}, std::move(skipped));
}

class Trainer {
 public:
  // `reporter` is null on all ranks but one.
  Trainer(const RankSetup& setup, const Job& job, Engine& engine, InitialState& start,
          const RunHandle& run, Reporter* reporter)
      : config_(setup.config),
        validation_(setup.data.validation()),
        mesh_(job.mesh()),
        engine_(engine),
        reporter_(reporter),
        first_step_(start.position.step + 1),
        starts_from_weights_(start.position.step == 0 && start.has_weights),
        position_(start.position),
        loader_(training_loader(setup, mesh_, position_)),
        health_(config_, setup.environment, job, engine, first_step_, run, reporter),
        checkpoints_(setup, mesh_, job.store().backend(), engine, start, run, reporter),
        meter_(mesh_.device(), step_work(setup, job)) {
    if (reporter != nullptr)
      losses_.emplace(config_, training_order(setup, position_), start, *reporter);
  }

  // Returns the exit status.
  int run() {
    if (position_.step == config_.train.steps) return evaluate_and_end();
    if (starts_from_weights_ && !evaluate_baseline()) return kExitRunAgain;
    while (true) {
      const ControlVotes votes = train_step();
      if (position_.step == config_.train.steps) return finish();
      if (votes.stop || votes.out_of_time) {
        if (save_and_stop(votes)) return votes.stop ? 0 : kExitRunAgain;
      } else if (votes.save || config_.checkpoint.saves_at(position_.step)) {
        checkpoints_.save_async(prepare_save());
        meter_.restart_clock();
      }
      if (evaluates_now() && !evaluate() && save_and_stop({.out_of_time = true}))
        return kExitRunAgain;
    }
  }

 private:
  // Returns what the ranks have wished for. If a save or an evaluation follows, all steps so far
  // are then on record.
  ControlVotes train_step() {
    position_.advance(config_.train.global_batch, config_.data.skip_steps);
    if (config_.islands.is_local_step(position_.step) && !are_apart()) start_local_steps();
    health_.begin_step(position_.step, position_.skips_in_a_row > 0);
    if (losses_) losses_->begin_step(position_);
    const std::optional<OuterSyncRecord> outer_sync = queue_step();
    const std::vector<HashMismatch> mismatches = health_.end_step();

    const bool planned = evaluates_now() || config_.checkpoint.saves_at(position_.step) ||
                         outer_sync || !mismatches.empty();
    ControlVotes votes;
    while (const std::optional<StepRecord> record = meter_.take(planned || votes.any())) {
      votes |= ControlVotes::decode(record->votes);
      account_for(*record);
    }
    if (outer_sync && reporter_ != nullptr) reporter_->outer_sync(*outer_sync);
    stop_if(mismatches);
    health_.report(planned || votes.any());
    return votes;
  }

  bool are_apart() const { return position_.islands > 1; }

  void start_local_steps() {
    position_.islands = config_.islands.count;
    engine_.outer()->reset();
    engine_.start_local_steps();
    health_.start_local_steps();
    checkpoints_.start_local_steps(engine_);
  }

  // A meeting is part of its step, and of that step's time.
  std::optional<OuterSyncRecord> queue_step() {
    const int64_t step = position_.step;
    const double rate = learning_rate(config_.optimizer, step, config_.train.steps);
    std::span<const Batch> batches;
    at::Tensor loss;
    StepOutcome outcome;
    health_.load([&] {
      if (const auto& fault = loader_.look_ahead(); fault && data_fault_.empty())
        data_fault_ = text_of(*fault);
      batches = loader_.next(step);
    });
    health_.compute([&] {
      loader_.count_labels(engine_.optimizer().model().lockstep(), are_apart());
      loss = engine_.compute_gradients(batches);
    });
    const double vote = (checkpoints_.votes() |= {.out_of_time = !trouble().empty()}).encode();
    health_.update([&] { outcome = engine_.update(rate, loss, vote); });
    const at::Tensor& labels = loader_.counted_labels();
    if (are_apart()) engine_.outer()->tokens().add_(labels.mul(outcome.applied));
    std::optional<OuterSyncRecord> outer_sync;
    if (config_.islands.syncs_after(step, config_.train.steps))
      outer_sync = hold_meeting(engine_, health_, step);
    if (outer_sync) position_.last_outer_sync = step;
    meter_.add({.step = step, .lr = rate, .tokens_seen = position_.tokens_seen},
               numbers_of(outcome, labels), are_apart() ? mesh_.bridge() : mesh_.alone());
    return outer_sync;
  }

  // Call when the position has advanced to a step whose batch is the fault's, or comes before it.
  std::string text_of(const BatchLoader::LoadError& fault) const {
    if (!fault.sample_id) return fault.message;
    const int64_t later =
        (*fault.sample_id - position_.data.samples) / config_.train.global_batch + 1;
    return concat(fault.message, ". To pass over that batch, add ",
                  position_.batch_number() + later, " to data.skip_steps");
  }

  // Why this rank cannot go on, though the state is good. Empty if it can.
  std::string trouble() const {
    if (reporter_ == nullptr || !reporter_->run().is_lost()) return data_fault_;
    return concat("output: '", config_.output, "' has been deleted under the job");
  }

  // Saves and throws, if any rank has trouble. All ranks must call.
  void end_if_troubled() {
    const std::string cause = first_text(mesh_.world(), mesh_.device(), trouble());
    if (cause.empty()) return;
    if (position_.step < first_step_) throw InputError(cause);
    const std::optional<std::filesystem::path> rescue = checkpoints_.rescue();
    std::string fate = concat("Step ", position_.step, " is saved");
    if (rescue) fate += concat(" in '", rescue->string(), "'; to go on, set output to that");
    if (!checkpoints_.save_now(prepare_save()))
      fate = concat("Step ", position_.step, " was not saved: ", checkpoints_.last_failure());
    if (losses_) losses_->finish();
    throw InputError(cause, ". ", broadcast_text(mesh_.world(), mesh_.device(), fate));
  }

  // Those that take a collective of their own are left to the logged steps.
  StepTensors numbers_of(const StepOutcome& outcome, const at::Tensor& labels) const {
    if (!is_logged(position_.step)) return {outcome, labels, {}, {}};
    return {outcome, labels, calc_params_l2_norm(engine_.optimizer()), engine_.expert_load()};
  }

  bool is_logged(int64_t step) const {
    return step == first_step_ || step == config_.train.steps ||
           step % config_.monitor.log_every == 0;
  }

  bool evaluates_now() const {
    const TrainConfig& train = config_.train;
    return position_.step == train.steps ||
           (train.eval_every > 0 && position_.step % train.eval_every == 0);
  }

  void account_for(const StepRecord& record) {
    int64_t& skips = position_.skips_in_a_row;
    skips = record.applied ? 0 : skips + 1;
    if (reporter_ == nullptr) return;
    reporter_->step(record, is_logged(record.step));
    if (losses_) losses_->add(record);
    if (losses_ && checkpoints_.is_idle()) losses_->report();
    const int64_t last = config_.train.steps;
    if (skips < (record.step == last ? std::min(kMaxSkipsAtTheEnd, last) : kMaxSkipsInARow)) return;
    checkpoints_.finish();
    const auto before_rise = losses_ ? losses_->last_good_checkpoint() : std::nullopt;
    if (losses_) losses_->finish();
    const Failure failure =
        non_finite_failure(config_, mesh_.topology(), record.step - skips + 1, health_.non_finite(),
                           reporter_->run().name(), before_rise);
    reporter_->fail(record.step, "non-finite",
                    {{"ranks", failure.ranks}, {"message", failure.message}});
    throw FailureError(failure);
  }

  void stop_if(const std::vector<HashMismatch>& mismatches) {
    if (mismatches.empty()) return;
    checkpoints_.finish();  // that one was checked, and is good
    health_.stop_for(mismatches);
  }

  // A state whose copies differ is not saved, and so never displaces a good one.
  SaveRequest prepare_save() {
    SaveRequest order = checkpoints_.order(position_);
    stop_if(health_.check_saved_state());
    if (losses_) {
      checkpoints_.finish();
      losses_->protect(/*is_last=*/position_.step == config_.train.steps);
      order.manifest.state["losses"] = losses_->latest_losses();
    }
    return order;
  }

  // If a stop that was only asked for cannot save, the job goes on, and so loses nothing.
  bool save_and_stop(ControlVotes votes) {
    end_if_troubled();
    HostAllGather signals = HostAllGather::of(mesh_.world(), mesh_.device(), pending_stop_signal());
    signals.wait();
    const bool saved = votes.out_of_time ? save_or_fail() : checkpoints_.save_now(prepare_save());
    meter_.restart_clock();
    if (reporter_ == nullptr) return saved;
    if (saved && losses_) losses_->finish();
    if (saved) reporter_->stop(position_.step, /*on_request=*/votes.stop, signals.read<int>());
    if (!saved) reporter_->notice("training goes on, since stopping now would lose steps");
    return saved;
  }

  // If it fails, the reporter's rank ends the job.
  bool save_or_fail() {
    if (checkpoints_.save_now(prepare_save()) || reporter_ == nullptr) return true;
    reporter_->fail(position_.step, "checkpoint_failed");
    throw std::runtime_error(
        concat("step ", position_.step, " was not saved: ", checkpoints_.last_failure(),
               ". Once that is mended, the same command goes on from the last checkpoint"));
  }

  int finish() {
    end_if_troubled();
    save_or_fail();
    return evaluate_and_end();
  }

  // False if a signal has stopped the job, which then has nothing to save. The time limit does not,
  // or a job too short for the evaluation would never take a step.
  bool evaluate_baseline() {
    mesh_.flight_recorder().begin_step(
        first_step_);  // which has the watchdog's patience for a cold GPU
    if (evaluate()) return true;
    end_if_troubled();
    HostAllGather gathered =
        HostAllGather::of(mesh_.world(), mesh_.device(), pending_stop_signal());
    const std::span<const int> signals = gathered.read<int>();
    if (std::ranges::max(signals) == 0) return true;
    if (reporter_ != nullptr) reporter_->stop(/*step=*/0, /*on_request=*/false, signals);
    return false;
  }

  int evaluate_and_end() {
    const bool has_evaluated = evaluate();
    if (!has_evaluated) end_if_troubled();
    if (losses_) losses_->finish();
    if (reporter_ != nullptr) reporter_->finish(position_.step, has_evaluated);
    return 0;
  }

  // False if the time limit, a signal or trouble cut it short.
  bool evaluate() {
    return std::ranges::all_of(validation_,
                               [&](const ValidationSet& set) { return evaluate(set); });
  }

  bool evaluate(const ValidationSet& set) {
    const auto loss_of = [&](BatchLoader& loader) -> std::optional<at::Tensor> {
      if (const auto& fault = loader.look_ahead()) data_fault_ = fault->message;
      if (checkpoints_.must_stop(!data_fault_.empty())) return {};
      return engine_.evaluate(loader.next(/*step=*/0));
    };
    const std::optional<EvalRecord> record =
        validate(set, config_, position_.step, mesh_, loss_of, position_.islands_differ());
    meter_.restart_clock();
    if (reporter_ == nullptr) return record.has_value();
    if (record) reporter_->eval(*record);
    if (!record) reporter_->notice("the job must stop, so this evaluation is given up");
    return record.has_value();
  }

  const Config& config_;
  const std::vector<ValidationSet>& validation_;
  const Mesh& mesh_;
  Engine& engine_;
  Reporter* reporter_;
  int64_t first_step_;
  bool starts_from_weights_;
  TrainingProgress position_;
  BatchLoader loader_;
  HealthChecks health_;
  CheckpointManager checkpoints_;
  StepMeter meter_;
  std::optional<LossMonitor> losses_;  // on the reporter's rank
  std::string data_fault_;
};

}  // namespace

int train_loop(const RankSetup& setup, Job& job, Engine& engine, InitialState start,
               const RunHandle& run, Reporter* reporter) {
  Trainer trainer(setup, job, engine, start, run, reporter);
  job.end_start_up();
  return job.guard([&] { return trainer.run(); });
}

}  // namespace braid
