#pragma once

#include <vector>

#include "utils/graph_recorder.h"

namespace braid {

// Cuts a rank's work into pieces that a device can replay and, between them, what the host must do
// afresh each time: start a collective, wait for it, tell a Watcher. So a replay is timed, numbered
// and overlapped just as the work itself would be, and other ranks cannot tell the two apart.
class GraphSegmenter {
 public:
  using Actions = std::vector<std::function<void()>>;

  // Running the result, in order, does what `work` does. This call need not have done any of it.
  Actions record(GraphRecorder& recorder, const std::function<void()>& work);

  bool is_recording() const { return recorder_ != nullptr; }

  // Runs `action` now or, while recording, at this point of each replay.
  template <class Action>
  void on_host(const Action& action) {
    is_recording() ? splice(action) : action();
  }

 private:
  void splice(std::function<void()> action);
  void end_segment();

  GraphRecorder* recorder_ = nullptr;
  Actions actions_;
};

}  // namespace braid
