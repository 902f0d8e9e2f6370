#pragma once

#include <chrono>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "parallel/comm/transport.h"

namespace braid {

// c10d cannot tell a slow peer from a hung one, so its timeout is in effect disabled.
inline constexpr std::chrono::days kOperationTimeout{7};

// A PrefixStore for the group.
c10::intrusive_ptr<c10d::Store> store_for(const Group& group,
                                          const c10::intrusive_ptr<c10d::Store>& store);

// Starts the operation on a c10d back end (ProcessGroupNCCL or ProcessGroupGloo). An exchange gives
// one Work for each transfer.
std::vector<c10::intrusive_ptr<c10d::Work>> post(c10d::Backend& backend,
                                                 const Operation& operation);

std::function<void()> waiter(std::vector<c10::intrusive_ptr<c10d::Work>> works);

}  // namespace braid
