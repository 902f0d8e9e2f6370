#include "parallel/comm/graph_segmenter.h"

#include <utility>

namespace braid {

GraphSegmenter::Actions GraphSegmenter::record(GraphRecorder& recorder,
                                               const std::function<void()>& work) {
  recorder_ = &recorder;
  try {
    recorder.begin();
    work();
    end_segment();
  } catch (...) {
    recorder.abandon();
    *this = {};
    throw;
  }
  return std::exchange(*this, {}).actions_;
}

void GraphSegmenter::splice(std::function<void()> action) {
  end_segment();
  actions_.push_back(std::move(action));
  recorder_->begin();
}

void GraphSegmenter::end_segment() {
  if (std::function<void()> segment = recorder_->end()) actions_.push_back(std::move(segment));
}

}  // namespace braid
