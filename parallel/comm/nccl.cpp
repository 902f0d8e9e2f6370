#include "parallel/comm/nccl.h"

#include <ATen/ops/zeros.h>

#include <cstdlib>

#include "parallel/comm/c10d_transport.h"

// LibTorch 2.16 has only the second of c10d's two back ends for NCCL.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
namespace braid {
using NcclBackend = c10d::ProcessGroupNCCL;
constexpr bool kNcclStartsWhenBound = false;
constexpr bool kNcclReportsErrors = true;
}  // namespace braid
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
namespace braid {
using NcclBackend = c10d::nccl2::ProcessGroupNCCL;
constexpr bool kNcclStartsWhenBound = true;
constexpr bool kNcclReportsErrors = false;
}  // namespace braid
#endif

namespace braid {
namespace {

// c10d runs each group on a stream of its own, which first waits for the caller's stream, and keeps
// the tensors from being reused until the work has been waited for.
class NcclTransport final : public Transport {
 public:
  NcclTransport(const c10::intrusive_ptr<c10d::Store>& store, const Group& group,
                at::Device device) {
    // High priority, or a reduction would queue behind the GEMMs that it should overlap.
    auto options = NcclBackend::Options::create(/*is_high_priority_stream=*/true);
    options->timeout = kOperationTimeout;
    options->group_name = group.name;
    // One site's InfiniBand does not reach another's. NCCL_NET overrides this.
    if (group.joins_islands) options->config.netName = "Socket";
    options->global_ranks_in_group.assign(group.ranks.begin(), group.ranks.end());
    backend_ = c10::make_intrusive<NcclBackend>(store_for(group, store), group.index,
                                                static_cast<int>(group.ranks.size()), options);
    if (kNcclStartsWhenBound) backend_->setBoundDeviceId(device);
    // The first operation creates NCCL's communicator, so it must be a collective of all members.
    waiter(post(*backend_, {Operation::Kind::all_reduce, at::zeros({1}, device)}))();
  }

  NcclTransport(const NcclTransport&) = delete;
  NcclTransport& operator=(const NcclTransport&) = delete;

  // An orderly shutdown waits for peers, who may be stuck if this rank is failing.
  ~NcclTransport() override {
    std::uncaught_exceptions() > 0 ? backend_->abort() : backend_->shutdown();
  }

  std::function<void()> start(const Operation& operation) override {
    if (operation.kind != Operation::Kind::exchange) return waiter(post(*backend_, operation));
    backend_->startCoalescing();
    // The closure holds the tensors until the wait. With owning tensors c10d would call
    // recordStream, and the allocator could not reuse them while the host is ahead of the device.
    post(*backend_, borrowed(operation));
    return [finish = waiter({backend_->endCoalescing()}), held = operation.transfers] { finish(); };
  }

  bool has_failed() override {
    return kNcclReportsErrors && backend_->getError() != c10d::ErrorType::SUCCESS;
  }

 private:
  c10::intrusive_ptr<c10d::Backend> backend_;
};

}  // namespace

Connect nccl_connector(const c10::intrusive_ptr<c10d::Store>& store, at::Device device) {
  // c10d would leave a key in the store after an error. torchrun's store outlives a restart, and
  // that key would then abort the healthy ranks that follow.
  setenv("TORCH_NCCL_DUMP_ON_TIMEOUT", "0", /*replace=*/0);
  // Otherwise NCCL allocates at each algorithm's first use, when LibTorch's cache may fill the GPU.
  // Point-to-point connections are lazy regardless, so the Mesh warms those up.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);
  return [store, device](const Group& group) {
    return std::make_unique<NcclTransport>(store, group, device);
  };
}

}  // namespace braid
