#pragma once

#include <cstdint>
#include <vector>

namespace braid {

// An instruction of a pipeline schedule. Activations go to the next stage, gradients back.
struct Action {
  enum class Kind : uint8_t {
    forward,
    backward,
    dgrad,  // a backward that defers its weight-gradient GEMMs
    wgrad,  // those GEMMs
    send_activation,
    receive_activation,
    send_gradient,
    receive_gradient,
  };

  Kind kind;
  int64_t micro_batch;
  int chunk = 0;      // the acting stage's model chunk
  int64_t round = 0;  // adjacent transfers of one round are posted as one exchange

  bool is_transfer() const { return kind >= Kind::send_activation; }
  bool is_send() const { return kind == Kind::send_activation || kind == Kind::send_gradient; }
  bool peer_is_next() const {
    return kind == Kind::send_activation || kind == Kind::receive_gradient;
  }
  bool shares_exchange_with(const Action& other) const {
    return is_transfer() && other.is_transfer() && round == other.round;
  }
};

// One stage's step.
using Schedule = std::vector<Action>;

}  // namespace braid
