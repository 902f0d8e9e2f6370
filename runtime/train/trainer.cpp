#include "runtime/train/trainer.h"

#include "optimizer/learning_rate.h"
#include "optimizer/norms.h"
#include "runtime/bootstrap/stop_signal.h"
#include "runtime/config/keys.h"
#include "runtime/config/layout.h"
#include "runtime/job/rank_workload.h"
#include "runtime/model/losses/losses.h"
#include "runtime/monitor/step_meter.h"
#include "runtime/train/checkpoint_manager.h"
#include "runtime/train/health_checks.h"
#include "runtime/train/loss_monitor.h"
#include "runtime/train/non_finite_failure.h"
#include "runtime/train/reference_completion.h"
#include "runtime/train/reference_file.h"
#include "runtime/train/validation.h"
#include "utils/host.h"

namespace braid {
namespace {

// Skipped steps change no weight, so this many in a row will not recover.
constexpr int64_t kMaxSkipsInARow = 20;
constexpr int64_t kMaxSkipsAtTheEnd = 5;

SampleWork sample_work(const RankSetup& setup, const Job& job) {
  return {setup.config.tokens_per_sample(),
          flops_per_sample(setup.config) / setup.environment.world * job.ranks_on_gpu()};
}

SampleOrder training_order(const RankSetup& setup, const TrainingProgress& progress) {
  const Config& config = setup.config;
  return progress.data.order(
      setup.data, config.data.shuffle ? std::optional<uint64_t>(config.train.seed) : std::nullopt);
}

// The batches of the steps that are left.
BatchLoader::Sampler training_sampler(const Config& config, const TrainingProgress& progress) {
  return [&config, ahead = progress]() mutable -> std::optional<GlobalBatch> {
    if (ahead.step >= config.train.steps) return {};
    const Interval samples = ahead.advance(config.train.batches(), config.data.skip_steps);
    return GlobalBatch{samples, ahead.batch_number()};
  };
}

BatchLoader training_loader(const RankSetup& setup, const Mesh& mesh,
                            const TrainingProgress& progress, const ReferenceLogProbs* reference) {
  const Config& config = setup.config;
  // Earlier jobs may have skipped batches that this config does not list.
  BatchShape shape = batch_shape(config, mesh, reference);
  shape.global_batch = config.step_batches().at(config.train.steps + progress.skipped_batches);
  return BatchLoader(training_order(setup, progress), training_sampler(config, progress), shape,
                     mesh.replica(), mesh.device());
}

HealthChecks::Options health_options(const RankSetup& setup, const Job& job, int64_t first_step) {
  return {{first_step, setup.config.train.steps + 1},
          flops_per_sample(setup.config) / static_cast<double>(setup.config.tokens_per_sample()),
          {.amp = 1,
           .port = std::nullopt,
           .local_rank = setup.environment.local_rank,
           .ranks_share_devices = job.ranks_share_devices(),
           .work = work_signature(setup.config, setup.topology, setup.environment.rank)}};
}

CheckpointManager::Options checkpoint_options(const RankSetup& setup) {
  const std::optional<double> minutes = setup.config.train.max_minutes;
  return {setup.config.output, config_json(setup.config), setup.config.train.steps,
          minutes ? std::optional(setup.environment.launch_time + *minutes * 60) : std::nullopt,
          setup.environment.launch_time};
}

class Trainer {
 public:
  Trainer(const RankSetup& setup, const Job& job, Engine& engine, Islands& islands,
          InitialState& start, const RunHandle& run, Reporter& reporter)
      : setup_(setup),
        config_(setup.config),
        batches_(setup.config.step_batches()),
        validation_(setup.data.validation()),
        mesh_(job.mesh()),
        engine_(engine),
        islands_(islands),
        run_(run),
        reporter_(reporter),
        first_step_(start.progress.step + 1),
        starts_from_weights_(start.progress.step == 0 && start.has_weights),
        progress_(start.progress),
        loss_(make_loss(config_.train.loss)),
        reference_(std::move(start.reference)),
        loader_(training_loader(setup, mesh_, progress_, reference_log_probs())),
        health_(config_.health, config_.monitor, health_options(setup, job, first_step_), engine,
                islands, run, reporter),
        checkpoints_(config_.checkpoint, checkpoint_options(setup), job,
                     engine.optimizer().model().frozen(), islands, start, run, reporter),
        meter_(mesh_.device(), sample_work(setup, job), loss_.get()) {
    if (mesh_.rank() != 0) return;
    loss_monitor_.emplace(LossMonitor::Options{config_.data.skip_steps, config_.checkpoint.restore},
                          training_order(setup, progress_), start, islands, run, reporter);
  }

  // Returns the exit status.
  int run() {
    if (reference_ && !prepare_reference(*reference_)) return kExitRunAgain;
    if (progress_.step == config_.train.steps) return evaluate_and_end();
    if (starts_from_weights_ && !evaluate_baseline()) return kExitRunAgain;
    while (true) {
      const ControlVotes votes = train_step();
      if (progress_.step == config_.train.steps) return finish();
      if (votes.stop || votes.out_of_time) {
        if (save_and_stop(votes)) return votes.stop ? 0 : kExitRunAgain;
      } else if (votes.save || config_.checkpoint.saves_at(progress_.step)) {
        checkpoints_.save_async(prepare_save());
        meter_.restart_clock();
      }
      if (evaluates_now() && !evaluate() && save_and_stop({.out_of_time = true}))
        return kExitRunAgain;
      if (votes.snapshot) {  // last, since a restart from it repeats nothing of this step
        checkpoints_.snapshot(progress_, [&] { return checked_request(); });
        meter_.restart_clock();
      }
    }
  }

 private:
  const ReferenceLogProbs* reference_log_probs() const {
    return reference_ ? &reference_->log_probs : nullptr;
  }

  // False if the time limit or a signal stops the job first. The next one goes on from there.
  bool prepare_reference(Reference& reference) {
    mesh_.flight_recorder().begin_step(first_step_);  // for the watchdog's longer warm-up timeout
    read_reference_file(run_, mesh_, reference);
    ReferencePass pass(evaluation_shape(config_, mesh_), mesh_, reference.log_probs);
    pass.add(validation_, config_.train.samples_to_evaluate());
    pass.add(training_order(setup_, progress_), training_sampler(config_, progress_));
    const double began = steady_seconds();
    const auto must_stop = [&] { return checkpoints_.must_stop(/*has_error=*/false); };
    if (!complete_reference(pass, reference, engine_, {config_, run_, reporter_, must_stop})) {
      reporter_.stop(progress_.step, /*on_request=*/false, stop_signals().read<int>());
      return false;
    }
    if (pass.pairs() > 0)
      reporter_.reference(progress_.step, pass.pairs(), steady_seconds() - began);
    checkpoints_.keep(reference);
    meter_.restart_clock();
    return true;
  }

  HostAllGather stop_signals() const {
    return HostAllGather::of(mesh_.world(), mesh_.device(), pending_stop_signal());
  }

  // Returns all ranks' votes. If a save or an evaluation follows, all steps so far are logged.
  ControlVotes train_step() {
    const Interval samples = progress_.advance(config_.train.batches(), config_.data.skip_steps);
    checkpoints_.expect_batches(batches_, progress_.step);
    if (islands_.begin_step(progress_)) {
      health_.plan_hash_checks();
      checkpoints_.refresh_state();
    }
    health_.begin_step(progress_.step, progress_.skips_in_a_row > 0);
    if (loss_monitor_)
      loss_monitor_->begin_step(progress_.step, {samples, progress_.batch_number()});
    const std::optional<OuterSyncRecord> outer_sync = queue_step(samples.size());
    const std::vector<HashMismatch> mismatches =
        health_.end_step(loader_.global_tokens(), loader_.own_load());

    const bool planned = evaluates_now() || config_.checkpoint.saves_at(progress_.step) ||
                         outer_sync || !mismatches.empty();
    ControlVotes votes;
    while (const std::optional<StepRecord> record = meter_.take(planned || votes.any())) {
      votes |= ControlVotes::decode(record->votes);
      record_step(*record);
    }
    if (outer_sync)
      reporter_.outer_sync(*outer_sync,
                           islands_.is_logged(progress_.step, config_.monitor.log_every));
    stop_if(mismatches);
    health_.report(planned || votes.any());
    return votes;
  }

  // Load, forward, backward and update. Only MoE and outer syncs wait for the device.
  std::optional<OuterSyncRecord> queue_step(int64_t global_batch) {
    const int64_t step = progress_.step;
    const double rate = learning_rate(config_.optimizer, step, config_.train.steps);
    std::span<const Batch> batches;
    at::Tensor loss;
    StepOutcome outcome;
    health_.load([&] {
      if (const auto& error = loader_.look_ahead(); error && data_error_.empty())
        data_error_ = text_of(*error);
      batches = loader_.next(step);
    });
    progress_.tokens_seen += loader_.global_tokens();
    health_.compute([&] {
      loader_.count_labels(engine_.optimizer().model().lockstep(), islands_.is_local());
      loss = engine_.compute_gradients(batches);
    });
    const double vote = (checkpoints_.votes() |= {.out_of_time = !local_error().empty()}).encode();
    health_.update([&] { outcome = engine_.update(rate, loss, vote); });
    const at::Tensor& labels = loader_.counted_labels();
    std::optional<OuterSyncRecord> outer_sync =
        islands_.end_step(progress_, labels, outcome.applied);
    meter_.add({.step = step,
                .lr = rate,
                .tokens = loader_.global_tokens(),
                .tokens_seen = progress_.tokens_seen,
                .global_batch = global_batch,
                .samples_left = batches_.samples_between(step, config_.train.steps)},
               step_tensors(outcome, labels), islands_.loss_group());
    return outer_sync;
  }

  // The error is in this step's batch, or in a prefetched one.
  static std::string text_of(const BatchLoader::LoadError& error) {
    if (!error.batch_number) return error.message;
    return concat(error.message, ". To pass over that batch, add ", *error.batch_number,
                  " to data.skip_steps");
  }

  // An error on this rank that ends the job but leaves the state fit to save. Empty if none.
  std::string local_error() const {
    if (!checkpoints_.is_run_lost()) return data_error_;
    return concat("output: '", config_.output, "' has been deleted under the job");
  }

  // Saves and throws, if any rank has a local_error(). All ranks must call.
  void save_and_throw_on_error() {
    const std::string cause = first_text(mesh_.world(), mesh_.device(), local_error());
    if (cause.empty()) return;
    if (progress_.step < first_step_) throw InputError(cause);
    const std::optional<std::filesystem::path> rescue = checkpoints_.rescue();
    std::string fate = concat("Step ", progress_.step, " is saved");
    if (rescue) fate += concat(" in '", rescue->string(), "'; to go on, set output to that");
    if (!checkpoints_.save_now(prepare_save()))
      fate = concat("Step ", progress_.step, " was not saved: ", checkpoints_.last_failure());
    if (loss_monitor_) loss_monitor_->finish();
    throw InputError(cause, ". ", broadcast_text(mesh_.world(), mesh_.device(), fate));
  }

  // The parameter norm and the expert load each cost a collective, so only logged steps have them.
  StepTensors step_tensors(const StepOutcome& outcome, const at::Tensor& labels) const {
    if (!is_logged(progress_.step)) return {outcome, labels, loss_statistics(), {}, {}, {}};
    return {outcome,           labels,
            loss_statistics(), calc_params_l2_norm(engine_.optimizer()),
            engine_.z_loss(),  engine_.expert_load()};
  }

  at::Tensor loss_statistics() const {
    if (!loss_) return {};
    at::Tensor sums = loss_->statistics(loader_.batches());
    engine_.optimizer().model().lockstep().all_reduce(sums).wait();
    return sums;
  }

  bool is_logged(int64_t step) const {
    return step == first_step_ || step == config_.train.steps ||
           step % config_.monitor.log_every == 0;
  }

  bool evaluates_now() const {
    const TrainConfig& train = config_.train;
    return progress_.step == train.steps ||
           (train.eval_every > 0 && progress_.step % train.eval_every == 0);
  }

  void record_step(const StepRecord& record) {
    int64_t& skips = progress_.skips_in_a_row;
    skips = record.applied ? 0 : skips + 1;
    reporter_.step(record, is_logged(record.step));
    if (!loss_monitor_) return;  // the rest is rank 0's
    loss_monitor_->add(record);
    if (checkpoints_.is_idle()) loss_monitor_->report();
    const int64_t last = config_.train.steps;
    if (skips < (record.step == last ? std::min(kMaxSkipsAtTheEnd, last) : kMaxSkipsInARow)) return;
    checkpoints_.finish();
    const auto before_rise = loss_monitor_->last_good_checkpoint();
    loss_monitor_->finish();
    const int64_t since = record.step - skips + 1;
    const Failure failure =
        non_finite_failure(mesh_.topology(), since, islands_.syncs_after(since - 1),
                           health_.non_finite(), run_.name(), before_rise);
    reporter_.fail(record.step, "non-finite",
                   {{"ranks", failure.ranks}, {"message", failure.message}});
    throw FailureError(failure);
  }

  void stop_if(const std::vector<HashMismatch>& mismatches) {
    if (mismatches.empty()) return;
    checkpoints_.finish();  // the save under way has passed its own check
    health_.stop_for(mismatches);
  }

  // A state that fails the hash check is not saved, and so never displaces a good one.
  SaveRequest checked_request() {
    SaveRequest request = checkpoints_.save_request(progress_);
    engine_.optimizer().await_offloaded();
    stop_if(health_.check_saved_state());
    if (loss_monitor_) request.manifest.state["losses"] = loss_monitor_->latest_losses();
    return request;
  }

  SaveRequest prepare_save() {
    SaveRequest request = checked_request();
    if (loss_monitor_) {
      checkpoints_.finish();
      loss_monitor_->protect(/*is_last=*/progress_.step == config_.train.steps);
    }
    return request;
  }

  // If the save for a POST /stop fails, training goes on, so that no step is lost.
  bool save_and_stop(ControlVotes votes) {
    save_and_throw_on_error();
    HostAllGather signals = stop_signals();
    signals.wait();
    const bool saved = votes.out_of_time ? save_or_fail() : checkpoints_.save_now(prepare_save());
    meter_.restart_clock();
    if (saved && loss_monitor_) loss_monitor_->finish();
    if (saved) reporter_.stop(progress_.step, /*on_request=*/votes.stop, signals.read<int>());
    if (!saved) reporter_.notice("training goes on, since stopping now would lose steps");
    return saved;
  }

  // If the save fails, rank 0 ends the job.
  bool save_or_fail() {
    if (checkpoints_.save_now(prepare_save()) || mesh_.rank() != 0) return true;
    reporter_.fail(progress_.step, "checkpoint_failed", Json::object());
    throw std::runtime_error(
        concat("step ", progress_.step, " was not saved: ", checkpoints_.last_failure(),
               ". Once that is mended, the same command goes on from the last checkpoint"));
  }

  int finish() {
    save_and_throw_on_error();
    save_or_fail();
    return evaluate_and_end();
  }

  // Evaluates loaded weights at step 0. False if a signal stops the job, which has nothing to save.
  // The time limit does not, or a job too short for the evaluation would never take a step.
  bool evaluate_baseline() {
    mesh_.flight_recorder().begin_step(first_step_);  // for the watchdog's longer warm-up timeout
    if (evaluate()) return true;
    save_and_throw_on_error();
    HostAllGather gathered = stop_signals();
    const std::span<const int> signals = gathered.read<int>();
    if (std::ranges::max(signals) == 0) return true;
    reporter_.stop(/*step=*/0, /*on_request=*/false, signals);
    return false;
  }

  int evaluate_and_end() {
    const bool has_evaluated = evaluate();
    if (!has_evaluated) save_and_throw_on_error();
    if (loss_monitor_) loss_monitor_->finish();
    reporter_.finish(progress_.step, has_evaluated);
    return 0;
  }

  // False if the time limit, a signal or a data error cut it short.
  bool evaluate() {
    return std::ranges::all_of(validation_,
                               [&](const ValidationSet& set) { return evaluate(set); });
  }

  bool evaluate(const ValidationSet& set) {
    const auto loss_of = [&](BatchLoader& loader) -> std::optional<at::Tensor> {
      if (const auto& error = loader.look_ahead()) data_error_ = error->message;
      if (checkpoints_.must_stop(!data_error_.empty())) return {};
      return engine_.evaluate(loader.next(/*step=*/0));
    };
    const std::optional<EvalRecord> record =
        validate(set, config_, reference_log_probs(), progress_.step, mesh_, loss_of,
                 progress_.islands_differ());
    meter_.restart_clock();
    if (record) reporter_.eval(*record);
    if (!record) reporter_.notice("the job must stop, so this evaluation is given up");
    return record.has_value();
  }

  const RankSetup& setup_;
  const Config& config_;
  BatchSchedule batches_;
  const std::vector<ValidationSet>& validation_;
  const Mesh& mesh_;
  Engine& engine_;
  Islands& islands_;
  const RunHandle& run_;
  Reporter& reporter_;
  int64_t first_step_;
  bool starts_from_weights_;
  TrainingProgress progress_;
  std::shared_ptr<const Loss> loss_;  // null: next-token
  std::optional<Reference> reference_;
  BatchLoader loader_;
  HealthChecks health_;
  CheckpointManager checkpoints_;
  StepMeter meter_;
  std::optional<LossMonitor> loss_monitor_;  // on rank 0
  std::string data_error_;
};

}  // namespace

int train_loop(const RankSetup& setup, Job& job, Engine& engine, Islands& islands,
               InitialState start, const RunHandle& run, Reporter& reporter) {
  Trainer trainer(setup, job, engine, islands, start, run, reporter);
  job.end_start_up();
  return job.guard([&] { return trainer.run(); });
}

}  // namespace braid
