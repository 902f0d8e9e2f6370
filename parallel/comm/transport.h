#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "parallel/comm/topology.h"

// The back-end interface under a Communicator: NCCL, Gloo, or threads in tests.
namespace braid {

// One message of an exchange, to or from the group's rank `peer`.
struct Transfer {
  enum class Direction : uint8_t { send, receive };

  Direction direction;
  int peer;
  at::Tensor tensor;
};

// A validated call: its tensors are contiguous and not empty, and the group has several ranks.
struct Operation {
  enum class Kind : uint8_t {
    all_reduce,  // these three work in place, on `output`
    broadcast,
    reduce,
    all_gather,  // these three have flat tensors
    reduce_scatter,
    all_to_all,
    exchange,
  };

  Kind kind;
  at::Tensor output;
  at::Tensor input;
  int root = 0;
  std::vector<Transfer> transfers;
  bool is_max = false;  // all-reduce with MAX instead of SUM
};

const char* name_of(Operation::Kind kind);

// The same operation on non-owning tensors, unknown to the caching allocator.
Operation borrowed(Operation operation);

class Transport {
 public:
  virtual ~Transport() = default;

  // Starts the operation and returns the function that waits for it.
  virtual std::function<void()> start(const Operation& operation) = 0;

  // Whether an operation has failed asynchronously, as on a GPU. Thread-safe.
  virtual bool has_failed() { return false; }
};

// Joins a group. All of its members must call.
using Connect = std::function<std::unique_ptr<Transport>(const Group& group)>;

}  // namespace braid
