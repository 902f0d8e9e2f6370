#pragma once

#include "optimizer/distributed_optimizer.h"
#include "parallel/averaging/config.h"

namespace braid {

struct OuterSyncOutcome {
  std::vector<int64_t> tokens;  // by island: what it had trained on since the meeting before
  int64_t bytes_sent = 0;       // by this rank, to other islands
};

// A weight that is not finite has been brought to a meeting, or has come of it.
class NonFiniteWeight : public std::runtime_error {
 public:
  NonFiniteWeight(const std::string& message, int its_rank)
      : std::runtime_error(message), rank(its_rank) {}

  int rank;
};

// DiLoCo's outer step. The islands' changes since the weights that they last shared are averaged
// and taken as a gradient, by SGD with Nesterov's momentum. A rank has state only for the spans
// that it counts, so each logical element crosses between the islands once, in any layout.
class OuterOptimizer {
 public:
  // Of one parameter's counted span. `carry` is undefined without compression.
  struct Part {
    const Parameter& parameter;
    Span counted;
    at::Tensor shared;
    at::Tensor momentum;
    at::Tensor carry;
  };

  OuterOptimizer(const ParameterSet& parameters, DistributedOptimizer& inner, IslandsConfig config);

  // From the master weights as they are, which must be the same in all islands.
  void reset();

  // An int64 scalar on the device, the same on all the island's ranks: its weight in the next
  // meeting. Add each step's tokens to it.
  const at::Tensor& tokens() const { return tokens_; }

  // All ranks must call, and it waits for the device. Afterwards all islands' weights have the same
  // bits. If no island has trained on a token, they are those of the last meeting.
  OuterSyncOutcome sync();

  const std::vector<Part>& parts() const { return parts_; }
  bool has_carries() const { return carries_.defined(); }

  // Flat buffers, of which the parts' tensors are views.
  const at::Tensor& shared_weights() const { return shared_weights_; }
  const at::Tensor& momenta() const { return momenta_; }

 private:
  int64_t average_and_step(int64_t tokens);
  void check_shared_weights() const;
  void step(const Part& part, const at::Tensor& gradient) const;

  DistributedOptimizer& inner_;
  const Mesh& mesh_;
  IslandsConfig config_;
  at::Tensor shared_weights_;
  at::Tensor momenta_;
  at::Tensor carries_;
  at::Tensor tokens_;
  std::vector<Part> parts_;
};

}  // namespace braid
