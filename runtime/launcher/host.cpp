#include "runtime/launch/store.h"
#include "runtime/launcher/coordinator.h"
#include "runtime/launcher/rendezvous.h"

namespace braid {
namespace {

class HostRendezvous final : public Rendezvous {
 public:
  HostRendezvous(const LaunchOptions& options, std::optional<Listener> listener)
      : options_(options.rendezvous),
        coordinator_(options, [this](int64_t generation) { return open_store(generation); }) {
    if (!listener) return;
    endpoint_port_ = listener->port;
    endpoint_ = Store::serve(std::move(*listener)).under(kRendezvousPrefix);
  }

  const Order& exchange(const NodeReport& report, double now) override {
    coordinator_.roster().hear(0, report, now);
    const Store* const store = options_.max_nodes > 1 && endpoint_ ? &*endpoint_ : nullptr;
    if (store != nullptr) hear_guests(*store, now);
    const Order& order = coordinator_.decide(now);
    if (store != nullptr) publish(*store, encode(order));
    may_leave_ = coordinator_.roster().have_guests_left();
    return order;
  }

  int64_t ticket() const override { return 0; }
  bool may_leave() const override { return may_leave_; }

 private:
  // A static job's ranks first meet where the user said. After that they need a store without the
  // old keys, or a program would pick up the last generation's addresses and NCCL ids.
  int open_store(int64_t generation) {
    if (generation == 1 && options_.node_rank) return endpoint_port_;
    Listener listener =
        listen_as(options_.local_address.empty() ? options_.host : options_.local_address, 0);
    const int port = listener.port;
    ranks_store_ = Store::serve(std::move(listener));
    return port;
  }

  void hear_guests(const Store& store, double now) {
    for (const int64_t last = store.add(kTicketsKey, 0); tickets_seen_ < last;)
      unheard_.insert(++tickets_seen_);
    std::erase_if(unheard_, [&](int64_t ticket) {
      return store.find(report_key(ticket)) && guests_.insert(ticket).second;
    });
    std::vector<std::string> keys(guests_.size());
    std::ranges::transform(guests_, keys.begin(), report_key);
    auto ticket = guests_.begin();
    for (const std::string& text : store.get_all(keys))
      coordinator_.roster().hear(*ticket++, decode_report(text), now);
  }

  // Guests watch the pulse, and read an order only once.
  void publish(const Store& store, const std::string& order) {
    const bool is_new = std::exchange(published_, order) != order;
    if (is_new) store.set(kOrderKey, order);
    store.add(kPulseKey, is_new ? kPulseOfAnOrder : 1);
  }

  RendezvousOptions options_;
  Coordinator coordinator_;
  std::optional<Store> endpoint_;
  std::optional<Store> ranks_store_;
  int endpoint_port_ = 0;
  int64_t tickets_seen_ = 0;
  std::set<int64_t> unheard_;
  std::set<int64_t> guests_;
  std::string published_;
  bool may_leave_ = false;
};

}  // namespace

std::unique_ptr<Rendezvous> host_rendezvous(const LaunchOptions& options,
                                            std::optional<Listener> listener) {
  return std::make_unique<HostRendezvous>(options, std::move(listener));
}

}  // namespace braid
