#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>

#include "parallel/comm/transport.h"

namespace braid::test {

// Connects ranks that are threads, under the strictest reading of NCCL's rules.
//
// A rank's operations form one queue across all of its groups, and one runs only when it is first
// in the queue of every rank that it needs. Nothing is buffered, and nothing runs until someone
// waits. Meanwhile outputs hold NaNs. A deadlock, a mismatch, a tensor that changes in flight and
// an operation that is never waited for each make every rank throw at once.
class ThreadFabric {
 public:
  explicit ThreadFabric(int world) : ranks_(world) {}

  Connect connector();

  // Call when a rank's thread ends, with what it threw, if anything.
  void leave(int rank, const std::string& error);

  // The first thing that went wrong, or nothing.
  const std::string& failure() const { return failure_; }

 private:
  class Port;
  struct Posted;
  struct Rank {
    std::deque<std::shared_ptr<Posted>> queue;
    std::shared_ptr<Posted> awaited;
    int not_waited_for = 0;
    bool gone = false;
  };

  std::function<void()> post(const Group& group, const Operation& operation);
  void wait(const std::shared_ptr<Posted>& posted);
  Posted* first_in_queue(int rank, const Group& group) const;
  bool advance();
  bool try_collective(const Posted& first);
  bool try_exchange(Posted& sender);
  void connect_ways(const Posted& one, const Posted& other);
  void check_for_deadlock();
  void fail(const std::string& reason);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Rank> ranks_;
  std::set<std::string> connected_ways_;
  std::string failure_;
};

}  // namespace braid::test
