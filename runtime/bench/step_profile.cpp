#include "runtime/bench/step_profile.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>

#include "kernels/random.h"
#include "runtime/bench/collectives.h"
#include "runtime/bench/step_counter.h"
#include "runtime/config/layout.h"
#include "runtime/health/statistics.h"
#include "runtime/job/rank_setup.h"
#include "runtime/job/rank_workload.h"
#include "runtime/model/transformer.h"
#include "utils/device_info.h"
#include "utils/gpu.h"

namespace braid {
namespace {

// FP8 measures amax in step 1, GEMMs are autotuned in step 2, and step 3 is captured as graphs.
constexpr int kWarmUpSteps = 3;
constexpr double kMinTimedSteps = 3;
constexpr double kMaxTimedSteps = 1000;

// The longest that pairs can be: each of the batch's rows is a sequence, and all of it an answer.
PackedPairs pairs_of_rows(const Batch& batch, int64_t global_batch) {
  const int64_t rows = batch.tokens.size(0);
  const at::Tensor zeros = batch.tokens.new_zeros({rows / 2, 2}, at::kDouble);
  return {.sequence_ids = at::arange(rows, batch.tokens.options())
                              .unsqueeze(1)
                              .expand_as(batch.tokens)
                              .contiguous(),
          .reference = zeros,
          .pair_count = batch.token_count.new_full({}, global_batch),
          .chosen_count = batch.token_count.div(2),
          .log_probs = zeros.clone(),
          .answer_lengths = zeros.clone()};
}

std::vector<Batch> random_batches(const Config& config, const Mesh& mesh) {
  const int64_t size = config.train.micro_batch * config.train.loss.sequences_per_sample();
  const int64_t length = config.data.sequence_length;
  const at::TensorOptions longs = at::device(mesh.device()).dtype(at::kLong);
  const at::Tensor places = at::arange(length, longs).repeat({size, 1});
  const at::Tensor count =
      at::full({}, config.largest_batch() * config.tokens_per_sample(), longs.dtype(at::kFloat));
  at::Tensor cu_seqlens;
  if (config.data.isolate_documents.value_or(false))
    cu_seqlens = at::arange(size + 1, longs.dtype(at::kInt)).mul_(length);
  std::vector<Batch> batches(config.largest_batch() / config.train.micro_batch /
                             mesh.topology().replicas());
  for (int64_t i = 0; i < std::ssize(batches); ++i) {
    const at::Tensor ids =
        at::arange(size, longs).add_((i * mesh.replica().count + mesh.replica().index) * size);
    const at::Tensor tokens =
        random_bits(random_bits(0, ids).unsqueeze(1), places).remainder(config.model.vocab);
    batches[i] = {tokens, tokens.roll(-1, 1),  places, places,
                  ids,    at::ones({}, longs), count,  cu_seqlens};
    if (config.train.loss.takes_pairs())
      batches[i].pairs = pairs_of_rows(batches[i], config.largest_batch());
  }
  return batches;
}

class CommWaitTimer final : public Watcher {
 public:
  explicit CommWaitTimer(const Mesh& mesh) : Watcher(mesh.watchers()), device_(mesh.device()) {}

  void enter(const Activity& activity) override { leave(activity); }
  void leave(const Activity& activity) override {
    if (activity.kind == Activity::Kind::wait) ends_.emplace_back(device_);
  }

  KernelStats tally() const {
    KernelStats all;
    for (size_t i = 0; i < ends_.size(); i += 2)
      all += {.calls = 1, .seconds = ends_[i + 1].seconds_since(ends_[i])};
    return all;
  }

 private:
  at::Device device_;
  std::vector<DeviceEvent> ends_;
};

class StepProfiler {
 public:
  StepProfiler(const Config& config, const Mesh& mesh)
      : config_(config),
        mesh_(mesh),
        meter_(mesh.device()),
        engine_(define_transformer(config.architecture(), mesh, config.train.loss), mesh,
                metered_options()),
        batches_(random_batches(config, mesh)) {
    engine_.start_local_steps();  // with islands, local steps are the usual ones
  }

  // The median, on this rank. The host does not wait between them.
  double time_steps(int count) {
    std::vector<DeviceEvent> ends;
    ends.reserve(count + 1);
    ends.emplace_back(mesh_.device());
    for (int i = 0; i < count; ++i) {
      step();
      ends.emplace_back(mesh_.device());
    }
    std::vector<double> times(count);
    for (int i = 0; i < count; ++i) times[i] = ends[i + 1].seconds_since(ends[i]);
    return low_median(times);
  }

  // Profiling frees the CUDA graphs, so call counts() first, which warms the allocator again.
  Json categories(const Roofline& roofline) {
    const CommWaitTimer waits(mesh_);
    meter_.start();
    const double whole = time_steps(1);
    Json rows = Json::array();
    KernelStats rest{.seconds = whole};
    const auto add = [&](const char* name, const KernelStats& tally) {
      const double least = roofline.seconds_for(tally);
      rows.push_back(
          {{"category", name},
           {"calls", tally.calls > 0 ? Json(tally.calls) : Json()},
           {"ms", tally.seconds * 1e3},
           {"percent_of_step", 100 * tally.seconds / whole},
           {"roofline_ms", least * 1e3},
           {"percent_of_roofline", least > 0 ? Json(100 * least / tally.seconds) : Json()}});
      rest.seconds = std::max(rest.seconds - tally.seconds, 0.0);
    };
    for (const auto& [category, tally] : meter_.stop()) add(name_of(category), tally);
    if (mesh_.world().size() > 1) add("waits", waits.tally());
    add("other", KernelStats(rest));
    return rows;
  }

  // Those of a usual step, with the work of a profiled one, which replays no graphs. The step
  // before that starts the weights' all-gathers that it waits for.
  Json counts() {
    StepCounter counter(mesh_, meter_);
    const Json usual = counter.count([&] { step(); });
    meter_.start();
    step();
    Json counts = counter.count([&] { step(); });
    meter_.stop();
    if (!usual.contains("launches")) return counts;
    counts["host_launches"] = usual.at("launches");
    counts["host_waits"] = usual.at("host_waits");
    return counts;
  }

  bool has_replayed() const { return engine_.replayed_steps() > 0; }

 private:
  void step() {
    mesh_.flight_recorder().begin_step(++steps_);
    engine_.update(config_.optimizer.lr, engine_.compute_gradients(batches_));
  }

  EngineOptions metered_options() {
    EngineOptions options = engine_options(config_, mesh_.device());
    options.kernels = options.kernels.with(&meter_);
    return options;
  }

  const Config& config_;
  const Mesh& mesh_;
  KernelProfiler meter_;
  Engine engine_;
  std::vector<Batch> batches_;
  int64_t steps_ = 0;
};

}  // namespace

void profile_step(const Config& config, const Mesh& mesh, const Roofline& roofline, double seconds,
                  ReportWriter& report) {
  const at::Device device = mesh.device();
  if (device.is_cuda()) reset_gpu_peak_bytes(device.index());
  StepProfiler profiler(config, mesh);
  profiler.time_steps(kWarmUpSteps);
  const double first = max_over_ranks(mesh, profiler.time_steps(1));
  const double count = std::clamp(seconds / first, kMinTimedSteps, kMaxTimedSteps);
  const double each = max_over_ranks(mesh, profiler.time_steps(static_cast<int>(count)));
  const auto samples = static_cast<double>(config.largest_batch());
  const double tokens = samples * static_cast<double>(config.tokens_per_sample());
  Json step{{"tokens_per_s", tokens / each}, {"step_ms", each * 1e3}};
  if (device.is_cuda()) {
    if (const std::optional<double> peak = peak_flops(gpu_properties(device.index()).name))
      step["mfu"] = flops_per_sample(config) * samples / mesh.world().size() / each / *peak;
    step["peak_gib"] = max_over_ranks(mesh, in_gib(gpu_peak_bytes(device.index())));
    step["cuda_graphs"] = profiler.has_replayed();
  }
  const Json counts = profiler.counts();
  const Json categories = profiler.categories(roofline);
  double least_ms = 0;
  for (const Json& row : categories) least_ms += row.at("roofline_ms").get<double>();
  step["roofline_ms"] = max_over_ranks(mesh, least_ms);
  step["percent_of_roofline"] = step["roofline_ms"].get<double>() / each / 10;
  report.add("step", step);
  report.add("counts", counts);
  report.add("categories", categories);
}

}  // namespace braid
