#pragma once

#include "parallel/comm/transport.h"

namespace braid::test {

// Lets one rank run without its peers. Like a real transport, it keeps an operation's tensors until
// it is waited for; unlike one, it makes none of its own.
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
  // Whole numbers are gathered counts of tokens, in which the peers are like this rank.
  static void answer(const Operation& operation) {
    operation.input.is_floating_point()
        ? operation.output.fill_(0.01)
        : operation.output.view({-1, operation.input.numel()}).copy_(operation.input.flatten());
  }
};

}  // namespace braid::test
