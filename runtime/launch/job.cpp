#include "runtime/launch/job.h"

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "parallel/comm/gloo.h"
#include "parallel/comm/nccl.h"
#include "utils/text.h"

namespace braid {
namespace {

bool serves_store(const RankEnvironment& environment) {
  return environment.rank == 0 && !environment.launcher_serves_store;
}

c10::intrusive_ptr<c10d::Store> open_store(const RankEnvironment& environment) {
  if (environment.world == 1) return c10::make_intrusive<c10d::HashStore>();
  c10d::TCPStoreOptions options;
  options.port = static_cast<uint16_t>(environment.store_port);
  options.isServer = serves_store(environment);
  options.waitWorkers = false;
  // A launcher's store keeps its keys when it restarts the ranks.
  return c10::make_intrusive<c10d::PrefixStore>(
      concat("braid/attempt ", environment.attempt),
      c10::make_intrusive<c10d::TCPStore>(environment.store_host, options));
}

Connect connector(const c10::intrusive_ptr<c10d::Store>& store, const RankEnvironment& environment,
                  at::Device device) {
  if (environment.world == 1) return nullptr;
  return device.is_cuda() ? nccl_connector(store, device)
                          : gloo_connector(store, environment.one_machine());
}

}  // namespace

Job::Job(const RankEnvironment& environment, Topology topology, at::Device device)
    : environment_(environment),
      store_(open_store(environment)),
      mesh_(topology, environment.rank, device, connector(store_, environment, device)) {}

void Job::finish() const {
  arrive_at("finished");
  store_->wait({"all finished"});
  arrive_at("left");
  if (serves_store(environment_)) store_->wait({"all left"});
}

void Job::arrive_at(const std::string& point) const {
  if (store_->add(point, 1) == environment_.world) store_->set("all " + point, "");
}

}  // namespace braid
