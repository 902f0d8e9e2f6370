#include "runtime/train/reference_completion.h"

#include "parallel/pipeline/executor.h"
#include "runtime/checkpoint/training_state.h"
#include "runtime/train/reference_file.h"
#include "utils/host.h"
#include "utils/progress_bar.h"
#include "utils/run_files.h"

namespace braid {
namespace {

// What a fault can cost a pass.
constexpr double kSecondsBetweenSaves = 30;

bool run_with_progress_bar(ReferencePass& pass, const Mesh& mesh,
                           const ReferencePass::Forward& forward,
                           const std::function<bool()>& goes_on) {
  ProgressBar bar("reference log-probabilities", "pair", std::cout);
  const bool is_done = pass.run(forward, [&](int64_t done) {
    if (mesh.rank() == 0) bar.advance(done, pass.pairs());
    return goes_on();
  });
  if (is_done && mesh.rank() == 0) bar.finish(pass.pairs());
  return is_done;
}

// The engine's trained weights and buffers that `index` has too.
ShardedTensors state_in(const TensorIndex& index, const Engine& engine) {
  ShardedTensors state = model_state(engine);
  std::erase_if(state,
                [&](const ShardedTensor& tensor) { return !index.tensors.contains(tensor.name); });
  return state;
}

// The engine's own weights wait on the host.
bool with_reference_weights(const ReferenceModel& model, const Config& config, Engine& engine,
                            const std::function<bool()>& work) {
  const Mesh& mesh = engine.optimizer().model().mesh();
  std::optional<FlightRecorder::Task> loading(std::in_place, mesh.flight_recorder(),
                                              "loading the reference model");
  const TensorIndex index = model.open(config, mesh).manifest.index;
  std::vector<at::Tensor> own;
  for (const ShardedTensor& tensor : state_in(index, engine))
    own.push_back(tensor.values.to(at::kCPU, tensor.values.scalar_type(), /*non_blocking=*/false,
                                   /*copy=*/true));
  TensorReader(index).read(state_in(index, engine));
  engine.optimizer().publish_masters();
  loading.reset();
  const bool result = work();
  for (size_t i = 0; const ShardedTensor& tensor : state_in(index, engine))
    tensor.values.copy_(own[i++]);
  engine.optimizer().publish_masters();
  return result;
}

void save_or_warn(const Reference& reference, const ReferenceJob& job) {
  try {
    write_reference_file(job.run, reference);
  } catch (const std::exception& error) {
    job.reporter.warn(
        concat(kReferenceName, " was not saved: ", job.run.with_real_paths(error.what())));
  }
}

}  // namespace

bool complete_reference(ReferencePass& pass, const Reference& reference, Engine& engine,
                        const ReferenceJob& job) {
  if (pass.pairs() == 0) return true;
  const Mesh& mesh = engine.optimizer().model().mesh();
  double last_save = steady_seconds();
  const auto goes_on = [&] {
    if (mesh.rank() == 0 && steady_seconds() - last_save > kSecondsBetweenSaves) {
      save_or_warn(reference, job);
      last_save = steady_seconds();
    }
    return !job.must_stop();
  };
  const auto compute = [&] {
    const auto forward = [&](std::span<const Batch> batches) { engine.evaluate(batches); };
    const bool is_done = run_with_progress_bar(pass, mesh, forward, goes_on);
    if (mesh.rank() == 0) save_or_warn(reference, job);
    return is_done;
  };
  if (reference.is_loaded) return compute();
  return with_reference_weights(reference.model, job.config, engine, compute);
}

void complete_reference(ReferencePass& pass, const Reference& reference, const Config& config,
                        const Stage& stage, const FrozenWeights& weights, const SavedModel& saved) {
  if (pass.pairs() == 0) return;
  const Mesh& mesh = stage.context().mesh;
  if (!reference.is_loaded)
    TensorReader(reference.model.open(config, mesh, saved).manifest.index).read(weights);
  const auto forward = [&](std::span<const Batch> batches) { run_evaluation(stage, batches); };
  run_with_progress_bar(pass, mesh, forward, [] { return true; });
  if (!reference.is_loaded) TensorReader(saved.manifest.index).read(weights);
}

}  // namespace braid
