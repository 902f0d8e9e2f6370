#include "parallel/data/float_buffers.h"

#include <ATen/ops/zeros.h>

#include "kernels/spans.h"

namespace braid {

FloatBuffers::FloatBuffers(ParameterSet& parameters, at::Device device)
    : parameters_(parameters.buffers()) {
  std::vector<int64_t> offsets{0};
  for (const Parameter& buffer : parameters_)
    offsets.push_back(round_up(offsets.back() + product(buffer.placement().shape), kSpanAlignment));
  flat_ = at::zeros({offsets.back()}, at::device(device).dtype(at::kFloat));
  for (size_t i = 0; Parameter& buffer : parameters.buffers()) {
    const Shape& shape = buffer.placement().shape;
    const at::Tensor values = flat_.narrow(0, offsets[i++], product(shape)).view(shape);
    buffer.bind({[values] { return at::Tensor(values); }});
  }
}

void FloatBuffers::load(const WeightSource& source) const {
  for (const Parameter& buffer : parameters_)
    source(buffer.placement(), {0, buffer.weight().numel()}, buffer.weight().view(-1));
}

void FloatBuffers::average_over(const Communicator& ranks) const {
  if (parameters_.empty()) return;
  const at::Tensor sum = flat_.to(at::kDouble);
  ranks.all_reduce(sum).wait();
  flat_.copy_(sum.div_(ranks.size()));
}

}  // namespace braid
