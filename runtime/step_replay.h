#pragma once

#include <span>

#include "parallel/batch.h"
#include "parallel/comm/graph_segmenter.h"
#include "utils/notice.h"

namespace braid {

// Records a step that is just like the one before it, and replays that for as long as they stay
// so. The first of its kind runs by itself, and so sizes the scratch and chooses the algorithms.
class StepReplay {
 public:
  using Step = std::function<at::Tensor()>;

  // Without a recorder, every step just runs. So it does once a recording has failed.
  StepReplay(GraphSegmenter& segmenter, std::unique_ptr<GraphRecorder> recorder, Notify notify)
      : segmenter_(segmenter), recorder_(std::move(recorder)), notify_(std::move(notify)) {}

  // Two steps must do the same work if they have one `variant`, and batches at the same addresses.
  // A `step` that throws while it is recorded must leave nothing behind, since it is run again.
  at::Tensor run(std::span<const Batch> batches, int variant, const Step& step);

  // Call before other work that needs the step's memory, or may move its scratch.
  void forget();

  int64_t replays() const { return replays_; }

 private:
  at::Tensor run_without_graphs(const Step& step, const std::string& reason);

  GraphSegmenter& segmenter_;
  std::unique_ptr<GraphRecorder> recorder_;
  Notify notify_;
  std::vector<int64_t> last_signature_;
  GraphSegmenter::Actions actions_;
  at::Tensor result_;
  int64_t replays_ = 0;
};

}  // namespace braid
