#include "runtime/bench/bench_context.h"

#include <ATen/Parallel.h>

#include <iostream>

#include "runtime/bench/collectives.h"
#include "runtime/job/device.h"
#include "runtime/job/rank_setup.h"
#include "utils/gpu.h"

namespace braid {

void BenchContext::run(Config config, const RankEnvironment& environment,
                       std::optional<Topology> topology, bool as_json,
                       const std::function<void(BenchContext&)>& work) {
  Job job = topology ? Job(environment, *topology, config) : Job(environment, config);
  job.guard([&] {
    BenchContext context(config, environment, job, as_json);
    work(context);
    job.finish(0);
  });
}

BenchContext::BenchContext(Config config, const RankEnvironment& environment, Job& job,
                           bool as_json)
    : config_(std::move(config)),
      job_(job),
      local_rank_(environment.local_rank),
      report_(environment.rank == 0 ? &std::cout : nullptr, as_json) {
  resolve_device(config_.train);
  const at::Device device = init_device(config_.train, environment);
  job.connect(device);
  const EngineOptions engine = engine_options(config_, device);
  options_ = at::device(device).dtype(engine.dtype);
  verifier_ = make_kernel_verifier(engine.kernels, device, mesh().notifier());
  kernels_ = engine.kernels.with(verifier_.get());
  autotuner_ = make_gemm_autotuner(kernels_, device, config_.train.deterministic);
  kernels_ = kernels_.with(autotuner_.get());
  if (max_over_ranks(mesh(), job.ranks_share_devices() ? 1 : 0) > 0)
    turns_ = static_cast<int>(max_over_ranks(mesh(), environment.local_world));
}

std::string BenchContext::device_name() const {
  const at::Device device = mesh().device();
  return device.is_cuda() ? gpu_properties(device.index()).name
                          : concat("CPU (", counted(at::get_num_threads(), "thread"), ")");
}

void BenchContext::take_turns(const std::function<void()>& work) const {
  for (int turn = 0; turn < turns_; ++turn) {
    if (turn == local_rank_ % turns_) work();
    max_over_ranks(mesh(), 0);
  }
}

}  // namespace braid
