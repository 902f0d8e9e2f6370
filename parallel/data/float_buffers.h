#pragma once

#include "parallel/comm/communicator.h"
#include "parallel/parameter.h"
#include "parallel/weight_init.h"

namespace braid {

// Holds and binds a rank's buffers, such as the MoE routing biases. They are small, so each is
// whole on every rank of its stage, in float whatever the model's dtype. They are zero until
// load().
class FloatBuffers {
 public:
  FloatBuffers(ParameterSet& parameters, at::Device device);

  const std::deque<Parameter>& parameters() const { return parameters_; }

  // Their weights are views of this, and each begins a span.
  const at::Tensor& flat() const { return flat_; }

  void load(const WeightSource& source) const;

  // Values that are already equal stay exactly so. All `ranks` must call.
  void average_over(const Communicator& ranks) const;

 private:
  const std::deque<Parameter>& parameters_;
  at::Tensor flat_;
};

}  // namespace braid
