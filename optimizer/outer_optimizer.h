#pragma once

#include "optimizer/distributed_optimizer.h"
#include "parallel/averaging/config.h"

namespace braid {

struct OuterSyncOutcome {
  std::vector<int64_t> tokens;  // by island, since the previous sync
  int64_t bytes_sent = 0;       // by this rank, to other islands
};

// A weight was not finite before the outer step, or after it.
class NonFiniteWeight : public std::runtime_error {
 public:
  NonFiniteWeight(const std::string& message, int its_rank)
      : std::runtime_error(message), rank(its_rank) {}

  int rank;
};

// DiLoCo's outer optimizer: Nesterov SGD on the pseudo-gradient, the islands' token-weighted mean
// of (last synced - current) weights. A rank has state only for its counted spans (see FlatLayout),
// so each logical element crosses between islands once, in any layout.
class OuterOptimizer {
 public:
  // `shared` is the weight as last synced, and `carry` the error feedback, if there is compression.
  struct Part {
    const Parameter& parameter;
    Span counted;
    at::Tensor shared;
    at::Tensor momentum;
    at::Tensor carry;
  };

  OuterOptimizer(const ParameterSet& parameters, DistributedOptimizer& inner, IslandsConfig config);

  // Starts from the current master weights, which must be the same in all islands.
  void reset();

  // This island's weight in the next average: an int64 device scalar, equal on all its ranks. Add
  // each step's tokens to it.
  const at::Tensor& tokens() const { return tokens_; }

  // The outer sync. All ranks must call, and it waits for the device. Afterwards all islands'
  // weights are bitwise equal; if no island has trained on a token, they are the last sync's.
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
