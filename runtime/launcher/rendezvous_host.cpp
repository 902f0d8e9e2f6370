#include "runtime/bootstrap/store.h"
#include "runtime/launcher/coordinator.h"
#include "runtime/launcher/rendezvous.h"

namespace braid {
namespace {

class RendezvousHost final : public Rendezvous {
 public:
  RendezvousHost(const LaunchOptions& options, std::optional<Listener> listener)
      : options_(options.rendezvous),
        coordinator_(options, [this](int64_t generation) { return open_store(generation); }) {
    if (!listener) return;
    endpoint_port_ = listener->port;
    endpoint_ = Store::serve(std::move(*listener)).with_prefix(kRendezvousPrefix);
  }

  const RdzvState& exchange(const NodeReport& report, double now) override {
    coordinator_.membership().update(0, report, now);
    const Store* const store = options_.max_nodes > 1 && endpoint_ ? &*endpoint_ : nullptr;
    if (store != nullptr) read_reports(*store, now);
    const RdzvState& state = coordinator_.decide(now);
    if (store != nullptr) publish(*store, encode(state));
    may_leave_ = coordinator_.membership().have_clients_left();
    return state;
  }

  int64_t ticket() const override { return 0; }
  bool may_leave() const override { return may_leave_; }

 private:
  // A static job's first generation uses the user's endpoint. Later ones need a fresh store, or a
  // program would read the previous generation's addresses and NCCL ids.
  int open_store(int64_t generation) {
    if (generation == 1 && options_.node_rank) return endpoint_port_;
    Listener listener =
        listen_for_host(options_.local_address.empty() ? options_.host : options_.local_address, 0);
    const int port = listener.port;
    ranks_store_ = Store::serve(std::move(listener));
    return port;
  }

  void read_reports(const Store& store, double now) {
    for (const int64_t last = store.add(kTicketsKey, 0); tickets_seen_ < last;)
      unreported_.insert(++tickets_seen_);
    std::erase_if(unreported_, [&](int64_t ticket) {
      return store.find(report_key(ticket)) && clients_.insert(ticket).second;
    });
    std::vector<std::string> keys(clients_.size());
    std::ranges::transform(clients_, keys.begin(), report_key);
    auto ticket = clients_.begin();
    for (const std::string& text : store.multi_get(keys))
      coordinator_.membership().update(*ticket++, decode_report(text), now);
  }

  // Clients poll the heartbeat counter, and fetch the state only when it has changed.
  void publish(const Store& store, const std::string& state) {
    const bool is_new = std::exchange(published_, state) != state;
    if (is_new) store.set(kStateKey, state);
    store.add(kHeartbeatKey, is_new ? kStateIncrement : 1);
  }

  RendezvousOptions options_;
  Coordinator coordinator_;
  std::optional<Store> endpoint_;
  std::optional<Store> ranks_store_;
  int endpoint_port_ = 0;
  int64_t tickets_seen_ = 0;
  std::set<int64_t> unreported_;
  std::set<int64_t> clients_;
  std::string published_;
  bool may_leave_ = false;
};

}  // namespace

std::unique_ptr<Rendezvous> host_rendezvous(const LaunchOptions& options,
                                            std::optional<Listener> listener) {
  return std::make_unique<RendezvousHost>(options, std::move(listener));
}

}  // namespace braid
