#pragma once

#include "parallel/comm/transport.h"

namespace braid::test {

// Lets one rank run without its peers, like PyTorch's fake process group. It holds an operation's
// tensors until the wait, as a real transport does, but allocates none.
class FakeTransport final : public Transport {
 public:
  std::function<void()> start(const Operation& operation) override {
    if (operation.input.defined()) answer(operation);
    for (const Transfer& transfer : operation.transfers) {
      if (transfer.direction == Transfer::Direction::receive) transfer.tensor.fill_(0.01);
    }
    return [held = operation] {};
  }

 private:
  // Integer inputs are token counts, and the peers report the same ones.
  static void answer(const Operation& operation) {
    operation.input.is_floating_point()
        ? operation.output.fill_(0.01)
        : operation.output.view({-1, operation.input.numel()}).copy_(operation.input.flatten());
  }
};

}  // namespace braid::test
