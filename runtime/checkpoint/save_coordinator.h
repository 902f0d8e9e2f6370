#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "utils/json_text.h"

namespace c10d {
class Store;
}

namespace braid {

// Where the ranks' writers meet for one save. It goes through the job's store, and not through a
// collective, so that a save completes whatever the training threads are doing.
class SaveCoordinator {
 public:
  struct Failure {
    int rank;
    std::string message;
  };

  // No two saves on a store have the same `name`.
  SaveCoordinator(c10d::Store& store, int ranks, const std::string& name);

  // Each rank calls one of these, once.
  void post_written(int rank, const Json& report) const;
  void post_failed(const Failure& failure) const;

  // Rank 0's. Returns when all ranks have posted. Before that, as soon as there is a
  // failure, it calls `on_failure`, once. The reports are returned only if all were written.
  std::optional<std::vector<Json>> collect(
      const std::function<void(const Failure&)>& on_failure) const;

  // Rank 0 posts it, and all wait for it before their next save.
  void post_result(bool saved) const;
  bool wait_for_result() const;

 private:
  c10d::Store* store_;
  int ranks_;
  std::string prefix_;
};

}  // namespace braid
