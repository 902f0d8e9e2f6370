#include <future>
#include <iostream>
#include <thread>

#include "runtime/launch/store.h"
#include "runtime/launcher/rendezvous.h"
#include "runtime/monitor/failure_record.h"
#include "utils/error.h"

namespace braid {
namespace {

constexpr double kSecondsToConnect = 2;

// Beyond the silence after which the host gives a guest up, so that if both live, the host's
// account is the one on record.
constexpr double kSecondsAfterTheHost = 3;

constexpr std::chrono::milliseconds kUsualRoundTrip{20};

// What one thread at a time uses to talk to the host.
struct Line {
  std::optional<Store> store;
  int64_t ticket = 0;
  int64_t pulse = 0;

  bool has_had_an_order() const { return pulse >= kPulseOfAnOrder; }

  // Returns the order, if it is new.
  std::optional<Order> talk(const RendezvousOptions& options, const std::string& report) {
    if (!store) {
      const Store connected =
          Store::connect(options.host, options.port, kSecondsToConnect).under(kRendezvousPrefix);
      ticket = connected.add(kTicketsKey, 1);
      store = connected;
    }
    store->set(report_key(ticket), report);
    const int64_t before = std::exchange(pulse, store->add(kPulseKey, 0));
    if (before / kPulseOfAnOrder == pulse / kPulseOfAnOrder) return {};
    return decode_order(store->get(kOrderKey));
  }
};

class GuestRendezvous final : public Rendezvous {
 public:
  explicit GuestRendezvous(RendezvousOptions options) : options_(std::move(options)) {}

  const Order& exchange(const NodeReport& report, double now) override {
    if (may_leave_) return order_;
    if (!reply_.valid()) send(report);
    if (reply_.wait_for(kUsualRoundTrip) == std::future_status::ready) receive(report, now);
    if (may_leave_ || report.has_left) return order_;
    if (ticket_ == 0) {
      keep_waiting(report, now);
    } else if (now - last_contact_ > options_.silence_seconds + kSecondsAfterTheHost) {
      lose_host(report, "is frozen or cut off: its launcher has not answered for " +
                            duration_text(now - last_contact_));
    }
    return order_;
  }

  int64_t ticket() const override { return ticket_; }
  bool may_leave() const override { return may_leave_; }

 private:
  // On a thread that can be left behind, since over a broken link a call never returns.
  void send(const NodeReport& report) {
    std::packaged_task<std::optional<Order>()> task(
        [line = line_, options = options_, text = encode(report)] {
          return line->talk(options, text);
        });
    reply_ = task.get_future();
    is_saying_goodbye_ = report.has_left;
    std::thread(std::move(task)).detach();
  }

  void receive(const NodeReport& report, double now) {
    try {
      if (std::optional<Order> order = reply_.get()) order_ = std::move(*order);
      if (line_->has_had_an_order()) ticket_ = line_->ticket;
      if (std::exchange(last_pulse_, line_->pulse) != line_->pulse) last_contact_ = now;
      may_leave_ = is_saying_goodbye_;
    } catch (const std::exception&) {
      may_leave_ = report.has_left;
      if (ticket_ == 0) line_ = std::make_shared<Line>();
      if (ticket_ != 0 && !report.has_left)
        lose_host(report, "is gone: its launcher has closed its connection");
    }
  }

  void keep_waiting(const NodeReport& report, double now) {
    if (report.signal != 0) return end(farewell_on(report.signal, report.is_training));
    if (now > kSecondsBeforeTellingOfWaiting && !std::exchange(has_told_of_waiting_, true)) {
      std::cerr << concat("braidrun: waiting up to ", duration_text(options_.join_seconds),
                          " for node 0, at ", options_.host, " port ", options_.port,
                          route_to(options_.host) ? "\n" : ", which is unknown or out of reach\n");
    }
    if (now < options_.join_seconds) return;
    end({kExitFailed, concat("braidrun: no braidrun has answered at ", options_.host, " port ",
                             options_.port, " in ", duration_text(now),
                             ". See that the first node is started, and can be reached")});
  }

  void lose_host(const NodeReport& report, const std::string& how) {
    Failure failure{Failure::Kind::lost_node,
                    concat("node 0 (", options_.host, "), where the job meets, ", how)};
    failure.hosts = {options_.host};
    if (!order_.members.empty()) failure.ranks = order_.ranks_at(0);
    if (order_.place_of(ticket_) == 1) record_failure(report.run, order_.attempt, failure);
    end({kExitFailed, failure_text(failure) + ". Once it is back, start all nodes again"});
  }

  void end(Order::Farewell farewell) {
    order_.command = Order::Command::exit;
    order_.farewell = std::move(farewell);
    may_leave_ = true;
  }

  RendezvousOptions options_;
  std::shared_ptr<Line> line_ = std::make_shared<Line>();
  std::future<std::optional<Order>> reply_;
  Order order_;
  int64_t ticket_ = 0;  // 0 until a host has answered
  int64_t last_pulse_ = 0;
  double last_contact_ = 0;
  bool has_told_of_waiting_ = false;
  bool is_saying_goodbye_ = false;
  bool may_leave_ = false;
};

}  // namespace

std::unique_ptr<Rendezvous> join_rendezvous(const RendezvousOptions& options) {
  return std::make_unique<GuestRendezvous>(options);
}

}  // namespace braid
