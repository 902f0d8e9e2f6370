#include "runtime/bench/station.h"

#include <ATen/Parallel.h>

#include <iostream>

#include "runtime/bench/collectives.h"
#include "runtime/launch/device.h"
#include "runtime/setup.h"
#include "utils/gpu.h"

namespace braid {

void Station::run(Config config, const RankEnvironment& environment,
                  std::optional<Topology> topology, bool as_json,
                  const std::function<void(Station&)>& work) {
  Job job = topology ? Job(environment, *topology, config) : Job(environment, config);
  job.guard([&] {
    Station station(config, environment, job, as_json);
    work(station);
    job.finish(0);
  });
}

Station::Station(Config config, const RankEnvironment& environment, Job& job, bool as_json)
    : config_(std::move(config)),
      job_(job),
      local_rank_(environment.local_rank),
      sheet_(environment.rank == 0 ? &std::cout : nullptr, as_json) {
  resolve_device(config_.train);
  const at::Device device = claim_device(config_.train, environment);
  job.connect(device);
  const EngineOptions engine = engine_options(config_, device);
  options_ = at::device(device).dtype(engine.dtype);
  verifier_ = verifier_for(engine.kernels, device, mesh().notifier());
  kernels_ = engine.kernels.with(verifier_.get());
  products_ = tuned_products_for(kernels_, device, config_.train.deterministic);
  kernels_ = kernels_.with(products_.get());
  if (most_of(mesh(), job.ranks_share_devices() ? 1 : 0) > 0)
    turns_ = static_cast<int>(most_of(mesh(), environment.local_world));
}

std::string Station::device_name() const {
  const at::Device device = mesh().device();
  return device.is_cuda() ? gpu_properties(device.index()).name
                          : concat("CPU (", counted(at::get_num_threads(), "thread"), ")");
}

void Station::in_turn(const std::function<void()>& work) const {
  for (int turn = 0; turn < turns_; ++turn) {
    if (turn == local_rank_ % turns_) work();
    most_of(mesh(), 0);
  }
}

}  // namespace braid
