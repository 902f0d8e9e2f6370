#pragma once

#include "runtime/model/specs.h"
#include "runtime/plan/cost/rank_simulator.h"

namespace braid::cost {

class Mlp {
 public:
  struct Saved {
    Tensor input;
    Tensor before;  // these two are either side of the activation
    Tensor after;
    Tensor routed;  // the picks, and the rows that this rank's experts got
  };

  // A mixture's experts are taken to get equal shares of the tokens.
  static std::unique_ptr<Mlp> of(const Architecture& model, const BlockSpec& spec,
                                 RankSimulator& rank);
  virtual ~Mlp() = default;

  // The bytes of a number of its input, and of its output's gradient.
  virtual int64_t operand() const = 0;

  virtual Saved forward_up(const Tensor& input) = 0;
  virtual Tensor forward_down() = 0;
  virtual Tensor backward(const Tensor& gradient, Saved saved) = 0;
};

}  // namespace braid::cost
