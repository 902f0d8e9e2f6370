#include "runtime/trainer.h"

#include "kernels/attention.h"
#include "optimizer/learning_rate.h"
#include "optimizer/norms.h"
#include "runtime/config/layout.h"
#include "runtime/data/batch_loader.h"
#include "runtime/engine.h"
#include "runtime/health/layout_facts.h"
#include "runtime/launch/device.h"
#include "runtime/launch/job.h"
#include "runtime/model/specs.h"
#include "runtime/model/transformer.h"
#include "runtime/monitor/reporter.h"
#include "runtime/monitor/step_meter.h"
#include "runtime/watch.h"
#include "utils/gpu.h"

namespace braid {
namespace {

// Skipped steps change no weight, so this many in a row will not mend themselves.
constexpr int64_t kMostSkipsInARow = 20;

at::ScalarType dtype_of(const Config& config) {
  return config.train.precision == Precision::bf16 ? at::kBFloat16 : at::kFloat;
}

EngineOptions engine_options(const Config& config, at::Device device) {
  const bool fused = config.train.kernels == KernelChoice::fused;
  return {config.parallel, config.optimizer, dtype_of(config),
          fused ? Kernels::fused_on(device) : Kernels::reference(),
          static_cast<uint64_t>(config.train.seed)};
}

StepWork step_work(const Config& config, const RankEnvironment& environment, at::Device device) {
  const int64_t tokens = config.train.global_batch * config.data.sequence_length;
  const double flops =
      flops_per_token(layer_specs(config.architecture(), {})) * static_cast<double>(tokens);
  const int64_t ranks_per_gpu =
      device.is_cuda() ? divide_up(environment.local_world, gpu_count()) : 1;
  return {tokens, flops / environment.world * static_cast<double>(ranks_per_gpu)};
}

void show_notices(Reporter& reporter, const Config& config, const RankEnvironment& environment) {
  if (config.train.device != DeviceChoice::cuda) return;
  if (ranks_share_gpus(environment)) {
    reporter.notice(concat(environment.local_world, " ranks share ", counted(gpu_count(), "GPU"),
                           ", which is right but slow"));
  }
  const Architecture model = config.architecture();
  if (!cudnn_can_attend(dtype_of(config), model.head_dim, model.sequence_length)) {
    reporter.notice(
        "attention is not fused: that needs bf16, and a model.head_dim of 8, 16, ... or 128");
  }
}

class Trainer {
 public:
  // `reporter` is null on all ranks but one.
  Trainer(const Config& config, const RankEnvironment& environment, const Mesh& mesh,
          const SplitSamples& samples, Reporter* reporter)
      : config_(config),
        mesh_(mesh),
        samples_(samples),
        reporter_(reporter),
        engine_(define_transformer(config.architecture(), mesh), mesh,
                engine_options(config, mesh.device())),
        loader_({config.train.global_batch, config.train.micro_batch, config.data.sequence_length},
                mesh.data().share(), mesh.device()),
        watch_(config, environment, mesh, engine_, reporter),
        meter_(mesh.device(), step_work(config, environment, mesh.device())) {}

  void run() {
    const TrainConfig& train = config_.train;
    for (int64_t step = 1; step <= train.steps; ++step) {
      watch_.begin_step(step);
      queue_step(step);
      const std::vector<Mismatch> mismatches = watch_.end_step();

      const bool evaluates =
          step == train.steps || (train.eval_every > 0 && step % train.eval_every == 0);
      const bool drains = evaluates || !mismatches.empty();
      while (const std::optional<StepRecord> record = meter_.take(drains)) account_for(*record);
      if (!mismatches.empty()) watch_.stop_for(mismatches);
      watch_.report(drains);
      if (evaluates && samples_.validation) evaluate(*samples_.validation, step);
    }
    if (reporter_ != nullptr) reporter_->finish(train.steps);
  }

 private:
  void queue_step(int64_t step) {
    const double rate = learning_rate(config_.optimizer, step, config_.train.steps);
    std::span<const Batch> batches;
    at::Tensor loss;
    StepOutcome outcome;
    watch_.load([&] { batches = loader_.training_batch(samples_.training, step); });
    watch_.compute([&] { loss = engine_.compute_gradients(batches); });
    watch_.update([&] { outcome = engine_.optimizer().step(rate, loss); });
    meter_.add(step, rate, outcome,
               is_logged(step) ? calc_params_l2_norm(engine_.optimizer()) : at::Tensor());
  }

  bool is_logged(int64_t step) const {
    return step == 1 || step == config_.train.steps || step % config_.monitor.log_every == 0;
  }

  void account_for(const StepRecord& record) {
    if (reporter_ == nullptr) return;
    reporter_->step(record, is_logged(record.step));
    skips_in_a_row_ = record.applied ? 0 : skips_in_a_row_ + 1;
    if (skips_in_a_row_ < std::min(kMostSkipsInARow, config_.train.steps)) return;
    reporter_->fail(record.step, "non-finite");
    throw std::runtime_error(concat("the loss or the gradient has not been finite since step ",
                                    record.step - skips_in_a_row_ + 1,
                                    ". Try a lower optimizer.lr or model.init_std"));
  }

  void evaluate(const Samples& validation, int64_t step) {
    const int64_t batch = config_.train.global_batch;
    const int64_t total = std::min(validation.per_epoch(), config_.train.eval_batches * batch);
    const at::Tensor loss = engine_.evaluate(loader_.evaluation_batch(validation, 0, total));
    for (int64_t index = 1; index * batch < total; ++index) {
      loss.add_(engine_.evaluate(loader_.evaluation_batch(validation, index, total)));
    }
    mesh_.world().all_reduce(loss).wait();
    const EvalRecord record{step, loss.item<double>(), total * validation.sequence_length()};
    if (reporter_ != nullptr) reporter_->eval(record);
    meter_.restart_clock();
  }

  const Config& config_;
  const Mesh& mesh_;
  const SplitSamples& samples_;
  Reporter* reporter_;
  Engine engine_;
  BatchLoader loader_;
  Watch watch_;
  StepMeter meter_;
  int64_t skips_in_a_row_ = 0;
};

}  // namespace

void train(Config config, const RankEnvironment& environment) {
  const Topology topology = choose_topology(config, environment.world);
  config.health.drills = resolve_drills(config, topology);
  const Corpus corpus(config.data.train, config.model.vocab);
  const SplitSamples samples = split_corpus(corpus, config.data, config.train.seed);
  resolve_device(config.train);
  const at::Device device = claim_device(config.train.device, environment);

  std::unique_ptr<Reporter> reporter;
  if (environment.rank == 0) {
    reporter = std::make_unique<Reporter>(
        config, topology, device.is_cuda() ? gpu_properties(device.index()).name : "CPU", samples);
    show_notices(*reporter, config, environment);
  }
  const Job job(environment, topology, device);
  Trainer(config, environment, job.mesh(), samples, reporter.get()).run();
  job.finish();
}

}  // namespace braid
