#pragma once

#include <memory>
#include <mutex>

#include "runtime/health/verdict.h"

namespace braid {

// Thread-safe state of rank 0's StragglerDetector: other threads read its verdict and ask to turn
// it on or off. The lock is held only to copy a few pointers.
class StragglerBoard {
 public:
  struct View {
    bool enabled = false;
    bool wanted = false;  // what `enabled` will be after the next report
    std::shared_ptr<const Roster> roster = std::make_shared<Roster>();
    std::shared_ptr<const Verdict> verdict = std::make_shared<Verdict>();  // empty while off
  };

  explicit StragglerBoard(bool enabled) : view_{enabled, enabled} {}

  View view() const;
  void request(bool enabled);

  // Requests and returns the opposite of `enabled`. A second call does not undo the first.
  bool request_toggle();

  // For the detector.
  void set_enabled(bool enabled);
  void publish(Roster roster);
  void publish(Verdict verdict);

 private:
  mutable std::mutex mutex_;
  View view_;
};

}  // namespace braid
