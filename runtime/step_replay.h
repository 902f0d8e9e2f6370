#pragma once

#include <map>
#include <span>

#include "parallel/batch.h"
#include "parallel/comm/graph_segmenter.h"
#include "utils/notice.h"

namespace braid {

// CUDA graph capture and replay of a step's forward and backward. A step is captured if its shapes
// and addresses equal the last one's, which ran eagerly as the warm-up. Varlen steps have a set of
// graphs for each count and longest length of documents, the latter rounded up to a power of two.
class StepReplay {
 public:
  using Step = std::function<at::Tensor(std::span<const Batch>)>;

  // Without a recorder, or once a capture has failed, every step runs eagerly.
  StepReplay(GraphSegmenter& segmenter, std::unique_ptr<GraphRecorder> recorder, Notify notify)
      : segmenter_(segmenter), recorder_(std::move(recorder)), notify_(std::move(notify)) {}

  // Steps with the same `variant` and batch addresses must do the same work. A `step` that throws
  // during capture must leave no state behind, since it is then run again eagerly.
  at::Tensor run(std::span<const Batch> batches, int variant, const Step& step);

  // Frees the graphs. Call before work that needs their memory or may move the scratch buffer.
  void forget();

  int64_t replays() const { return replays_; }

 private:
  struct Recording {
    GraphSegmenter::Actions actions;
    at::Tensor result;
  };

  const Recording& recording_for(std::span<const Batch> batches, const Step& step);
  void free_graphs();
  at::Tensor run_without_graphs(std::span<const Batch> batches, const Step& step,
                                const std::string& reason);

  GraphSegmenter& segmenter_;
  std::unique_ptr<GraphRecorder> recorder_;
  Notify notify_;
  std::vector<int64_t> last_signature_;
  std::map<std::vector<int64_t>, Recording> recordings_;  // by the documents' sizes
  int64_t replays_ = 0;
};

}  // namespace braid
