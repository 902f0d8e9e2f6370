#pragma once

#include <cstdint>
#include <vector>

namespace braid {

// Activations go to the next stage of the ring and gradients to the one before.
struct Action {
  enum class Kind : uint8_t {
    forward,
    backward,
    dgrad,  // a backward that leaves its weight-gradient products for later
    wgrad,  // those products
    send_activation,
    receive_activation,
    send_gradient,
    receive_gradient,
  };

  Kind kind;
  int64_t micro_batch;
  int chunk = 0;      // of the stage that acts
  int64_t round = 0;  // transfers that stand together and share a round are posted as one exchange

  bool is_transfer() const { return kind >= Kind::send_activation; }
  bool is_send() const { return kind == Kind::send_activation || kind == Kind::send_gradient; }
  bool is_with_next() const {
    return kind == Kind::send_activation || kind == Kind::receive_gradient;
  }
  bool shares_exchange_with(const Action& other) const {
    return is_transfer() && other.is_transfer() && round == other.round;
  }
};

// One stage's step.
using Schedule = std::vector<Action>;

}  // namespace braid
