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

// Gathers the ranks' results for one distributed save. It uses the job's c10d store and no
// collective, so a save completes whatever the training threads are doing.
class SaveCoordinator {
 public:
  struct Failure {
    int rank;
    std::string message;
  };

  // `name` must be unique among the store's saves.
  SaveCoordinator(c10d::Store& store, int ranks, const std::string& name);

  // Each rank calls one of these, once.
  void post_written(int rank, const Json& report) const;
  void post_failed(const Failure& failure) const;

  // Rank 0 only. Waits for all ranks, and returns their reports if all succeeded. Calls
  // `on_failure` once, as soon as any rank fails.
  std::optional<std::vector<Json>> collect(
      const std::function<void(const Failure&)>& on_failure) const;

  // Rank 0 posts the result, and all ranks wait for it before their next save.
  void post_result(bool saved) const;
  bool wait_for_result() const;

 private:
  c10d::Store* store_;
  int ranks_;
  std::string prefix_;
};

}  // namespace braid
