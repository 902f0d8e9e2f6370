#pragma once

#include <vector>

#include "utils/graph_recorder.h"

namespace braid {

// Piecewise CUDA graph capture, as in vLLM: cuts a step into graphs, with host actions between them
// (start a collective, wait for it, call a Watcher). A replay is thus timed, numbered and
// overlapped like an eager step, and other ranks cannot tell the difference.
class GraphSegmenter {
 public:
  using Actions = std::vector<std::function<void()>>;

  // Captures `work`, perhaps without executing it. Running the result in order replays it.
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
