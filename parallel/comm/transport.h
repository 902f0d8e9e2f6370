#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "parallel/comm/topology.h"

// What a Communicator needs from NCCL, Gloo or anything else that moves tensors.
namespace braid {

// One message of an exchange, to or from the group's rank `peer`.
struct Transfer {
  enum class Direction : uint8_t { send, receive };

  Direction direction;
  int peer;
  at::Tensor tensor;
};

// A checked call. Its tensors are contiguous and not empty, and the group has several ranks.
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
  bool is_max = false;  // of an all-reduce, in place of the sum
};

const char* name_of(Operation::Kind kind);

// The same addresses, in tensors that neither own them nor are known to the allocator.
Operation borrowed(Operation operation);

class Transport {
 public:
  virtual ~Transport() = default;

  // Starts the operation and returns the function that waits for it.
  virtual std::function<void()> start(const Operation& operation) = 0;

  // Whether an operation has failed behind the caller's back, as on a GPU. Any thread may ask.
  virtual bool has_failed() { return false; }
};

// Joins a group. All of its members must call.
using Connect = std::function<std::unique_ptr<Transport>(const Group& group)>;

}  // namespace braid
