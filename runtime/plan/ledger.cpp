#include "runtime/plan/ledger.h"

#include <cmath>
#include <utility>

namespace braid {
namespace {

Expense expense_of(Axis axis) {
  switch (axis) {
    case Axis::tensor:
      return Expense::tensor;
    case Axis::context:
      return Expense::context;
    case Axis::expert:
      return Expense::expert;
    case Axis::world:
    case Axis::island:
      return Expense::update;
    default:
      return Expense::data;
  }
}

}  // namespace

// A job goes at the pace of its slowest rank. The largest of n normal draws lies about
// sqrt(2 ln n) deviations out.
Ledger::Ledger(const Hardware& hardware, const Network& network)
    : hardware_(hardware),
      network_(network),
      slowness_(1 + hardware.speed_spread * std::sqrt(2 * std::log(network.ranks(Axis::island)))) {}

Ledger::Tensor Ledger::make(int64_t bytes) {
  cost_.grow(bytes);
  return {this, [bytes](Ledger* ledger) { ledger->cost_.grow(-bytes); }};
}

void Ledger::borrow(int64_t bytes) {
  cost_.grow(bytes);
  cost_.grow(-bytes);
}

void Ledger::multiply(Precision precision, std::array<int64_t, 3> sides, int64_t bytes,
                      int64_t count) {
  double volume = 1;
  for (const int64_t side : sides) volume *= static_cast<double>(side);
  const double rate = hardware_.products(precision).flops_per_second(std::cbrt(volume));
  work(Expense::products,
       std::max(2 * volume * static_cast<double>(count) / rate, seconds_to_move(bytes)));
}

void Ledger::attend(double flops, int64_t length, bool is_backward) {
  const RateCurve& rates = is_backward ? hardware_.attention_backward : hardware_.attention_forward;
  work(Expense::attention, flops / rates.flops_per_second(static_cast<double>(length)));
}

void Ledger::move(int64_t bytes, Expense expense) { work(expense, seconds_to_move(bytes)); }

Ledger::Flight Ledger::start(const Traffic& traffic, std::array<Tensor, 2> held) {
  const double seconds = network_.seconds(traffic);
  if (seconds == 0) return {};
  cost_.sent[traffic.axis] += network_.bytes_sent(traffic);
  double& busy_until = busy_until_[traffic.axis];
  busy_until = std::max(busy_until, now_) + seconds;
  return {traffic.axis, seconds, busy_until, worked_, std::move(held)};
}

void Ledger::wait(Flight& flight) {
  const Flight landed = std::exchange(flight, {});
  const double hidden = std::min(landed.seconds, worked_ - landed.worked_before);
  const double delay = std::max(landed.arrival - now_, hardware_.overlap_cost * hidden);
  now_ += delay;
  cost_.charge(expense_of(landed.axis), delay);
}

void Ledger::send(const Traffic& traffic) {
  Flight flight = start(traffic);
  wait(flight);
}

void Ledger::add(const Cost& cost) {
  cost_.then(cost);
  now_ += cost.seconds;
  worked_ += cost.seconds;
}

Cost Ledger::close() { return std::exchange(cost_, {}); }

void Ledger::work(Expense expense, double seconds) {
  seconds = (seconds + hardware_.launch_us * 1e-6) * slowness_;
  cost_.charge(expense, seconds);
  now_ += seconds;
  worked_ += seconds;
}

double Ledger::seconds_to_move(int64_t bytes) const {
  return static_cast<double>(bytes) / (hardware_.memory_gb_per_s * 1e9);
}

}  // namespace braid
