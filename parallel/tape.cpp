#include "parallel/tape.h"

#include <utility>

namespace braid {

Tape::Actions Tape::record(Recorder& recorder, const std::function<void()>& work) {
  recorder_ = &recorder;
  try {
    recorder.begin();
    work();
    end_piece();
  } catch (...) {
    recorder.abandon();
    *this = {};
    throw;
  }
  return std::exchange(*this, {}).actions_;
}

void Tape::splice(std::function<void()> action) {
  end_piece();
  actions_.push_back(std::move(action));
  recorder_->begin();
}

void Tape::end_piece() {
  if (std::function<void()> piece = recorder_->end()) actions_.push_back(std::move(piece));
}

}  // namespace braid
