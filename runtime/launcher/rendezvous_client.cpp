#include <future>
#include <iostream>
#include <thread>

#include "runtime/bootstrap/store.h"
#include "runtime/launcher/rendezvous.h"
#include "runtime/monitor/failure_record.h"
#include "utils/error.h"

namespace braid {
namespace {

constexpr double kConnectTimeoutSeconds = 2;

// Added to the heartbeat timeout, so that in a partition the host reports the failure first.
constexpr double kClientGraceSeconds = 3;

constexpr std::chrono::milliseconds kRoundTripWait{20};

// Used by one thread at a time.
struct HostConnection {
  std::optional<Store> store;
  int64_t ticket = 0;
  int64_t heartbeat = 0;

  bool has_state() const { return heartbeat >= kStateIncrement; }

  // Publishes the report. Returns the host's state if it has changed.
  std::optional<RdzvState> sync(const RendezvousOptions& options, const std::string& report) {
    if (!store) {
      const Store connected = Store::connect(options.host, options.port, kConnectTimeoutSeconds)
                                  .with_prefix(kRendezvousPrefix);
      ticket = connected.add(kTicketsKey, 1);
      store = connected;
    }
    store->set(report_key(ticket), report);
    const int64_t before = std::exchange(heartbeat, store->add(kHeartbeatKey, 0));
    if (before / kStateIncrement == heartbeat / kStateIncrement) return {};
    return decode_state(store->get(kStateKey));
  }
};

class RendezvousClient final : public Rendezvous {
 public:
  explicit RendezvousClient(RendezvousOptions options) : options_(std::move(options)) {}

  const RdzvState& exchange(const NodeReport& report, double now) override {
    if (may_leave_) return state_;
    if (!reply_.valid()) send(report);
    if (reply_.wait_for(kRoundTripWait) == std::future_status::ready) receive(report, now);
    if (may_leave_ || report.has_left) return state_;
    if (ticket_ == 0) {
      keep_waiting(report, now);
    } else if (now - last_contact_ > options_.heartbeat_timeout + kClientGraceSeconds) {
      lose_host(report, "is frozen or cut off: its launcher has not answered for " +
                            duration_text(now - last_contact_));
    }
    return state_;
  }

  int64_t ticket() const override { return ticket_; }
  bool may_leave() const override { return may_leave_; }

 private:
  // On a detached thread, since over a broken link a store call never returns.
  void send(const NodeReport& report) {
    std::packaged_task task([host = host_, options = options_, text = encode(report)] {
      return host->sync(options, text);
    });
    reply_ = task.get_future();
    is_last_report_ = report.has_left;
    std::thread(std::move(task)).detach();
  }

  void receive(const NodeReport& report, double now) {
    try {
      if (std::optional<RdzvState> state = reply_.get()) state_ = std::move(*state);
      if (host_->has_state()) ticket_ = host_->ticket;
      if (std::exchange(last_heartbeat_, host_->heartbeat) != host_->heartbeat) last_contact_ = now;
      may_leave_ = is_last_report_;
    } catch (const std::exception&) {
      may_leave_ = report.has_left;
      if (ticket_ == 0) host_ = std::make_shared<HostConnection>();
      if (ticket_ != 0 && !report.has_left)
        lose_host(report, "is gone: its launcher has closed its connection");
    }
  }

  void keep_waiting(const NodeReport& report, double now) {
    if (report.signal != 0) return end(exit_on_signal(report.signal, report.is_training));
    if (now > kWaitNoticeSeconds && !std::exchange(wait_notice_shown_, true)) {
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
    if (!state_.members.empty()) failure.ranks = state_.ranks_on_node(0);
    if (state_.node_rank_of(ticket_) == 1) record_failure(report.run, state_.attempt, failure);
    end({kExitFailed, failure_text(failure) + ". Once it is back, start all nodes again"});
  }

  void end(RdzvState::Exit farewell) {
    state_.command = RdzvState::Command::exit;
    state_.farewell = std::move(farewell);
    may_leave_ = true;
  }

  RendezvousOptions options_;
  std::shared_ptr<HostConnection> host_ = std::make_shared<HostConnection>();
  std::future<std::optional<RdzvState>> reply_;
  RdzvState state_;
  int64_t ticket_ = 0;  // 0 until a host has answered
  int64_t last_heartbeat_ = 0;
  double last_contact_ = 0;
  bool wait_notice_shown_ = false;
  bool is_last_report_ = false;
  bool may_leave_ = false;
};

}  // namespace

std::unique_ptr<Rendezvous> join_rendezvous(const RendezvousOptions& options) {
  return std::make_unique<RendezvousClient>(options);
}

}  // namespace braid
