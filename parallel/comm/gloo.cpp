#include "parallel/comm/gloo.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/sum.h>

#include <chrono>
#include <cstdlib>

#include "parallel/comm/c10d_transport.h"

// LibTorch holds Gloo's code but not its headers. These declarations let c10d's header compile; no
// object of these types is made, called or destroyed on this side.
// NOLINTBEGIN: the names and signatures are Gloo's.
namespace gloo {
struct Context {
  void setTimeout(std::chrono::milliseconds);
};
namespace transport {
struct Device;
struct UnboundBuffer {
  virtual ~UnboundBuffer();
};
}  // namespace transport
namespace rendezvous {
struct Store {
  using Keys = std::vector<std::string>;
  using Bytes = std::vector<char>;
  virtual ~Store();
  virtual void set(const std::string&, const Bytes&) = 0;
  virtual Bytes get(const std::string&) = 0;
  virtual void wait(const Keys&) = 0;
  virtual void wait(const Keys&, const std::chrono::milliseconds&) = 0;
  virtual bool has_v2_support() = 0;
  virtual std::vector<Bytes> multi_get(const Keys&) = 0;
  virtual void multi_set(const Keys&, const std::vector<Bytes>&) = 0;
  virtual void append(const std::string&, const Bytes&) = 0;
  virtual int64_t add(const std::string&, int64_t) = 0;
};
}  // namespace rendezvous
}  // namespace gloo
// NOLINTEND

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include "utils/host.h"

namespace braid {
namespace {

using c10d::ProcessGroupGloo;

class GlooTransport final : public Transport {
 public:
  explicit GlooTransport(c10::intrusive_ptr<c10d::Backend> backend)
      : backend_(std::move(backend)) {}

  std::function<void()> start(const Operation& operation) override {
    if (operation.kind == Operation::Kind::reduce_scatter) return reduce_scatter(operation);
    if (operation.kind == Operation::Kind::reduce && operation.root != backend_->getRank()) {
      // Gloo leaves partial sums in the other ranks' tensors.
      Operation on_copy = operation;
      on_copy.output = operation.output.clone();
      return waiter(post(*backend_, on_copy));
    }
    return waiter(post(*backend_, operation));
  }

 private:
  // Gloo's own reduce-scatter is an all-reduce, which sends twice as much.
  std::function<void()> reduce_scatter(const Operation& operation) {
    const at::Tensor parts = at::empty_like(operation.input);
    auto arrive = waiter(post(*backend_, {Operation::Kind::all_to_all, parts, operation.input}));
    return [arrive, parts, output = operation.output]() mutable {
      arrive();
      at::sum_out(output, parts.view({-1, output.numel()}), 0);
    };
  }

  c10::intrusive_ptr<c10d::Backend> backend_;
};

std::shared_ptr<gloo::transport::Device> gloo_device(const std::string& address) {
  if (const auto interface = environment_variable("GLOO_SOCKET_IFNAME")) {
    return ProcessGroupGloo::createDeviceForInterface(*interface);
  }
  return address.empty() ? ProcessGroupGloo::createDefaultDevice()
                         : ProcessGroupGloo::createDeviceForHostname(address);
}

}  // namespace

Connect gloo_connector(const c10::intrusive_ptr<c10d::Store>& store, const std::string& address) {
  // A device is a thread that serves sockets. One is enough for all of a rank's groups.
  return [store, device = gloo_device(address)](const Group& group) {
    auto options = ProcessGroupGloo::Options::create(kOperationTimeout);
    options->devices = {device};
    options->threads = 1;  // so that collectives run in order, as on a stream
    return std::make_unique<GlooTransport>(c10::make_intrusive<ProcessGroupGloo>(
        store_for(group, store), group.index, static_cast<int>(group.ranks.size()), options));
  };
}

}  // namespace braid
