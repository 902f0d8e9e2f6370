#pragma once

#include <memory>
#include <mutex>

#include "runtime/health/verdict.h"

namespace braid {

// Where rank 0's StragglerDetector meets other threads: they read its verdict here, and ask for it
// to be turned on or off. No call holds the lock for longer than it takes to copy a few pointers.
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

  // Asks for the opposite of what is now, and returns that. Asking twice does not cancel it.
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
