#pragma once

#include <cstdint>
#include <string>

namespace braid {

// Shows how far some work on bytes is, on the standard error. Each state is a line of its own, so
// that it reads the same in a log; the lines come ever more rarely, and none in the first second.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label);

  // `total` is 0 if it is not known.
  void advance(int64_t done, int64_t total);

  // Shows that all is done, however soon.
  void finish(int64_t total) const { show(total, total); }

 private:
  void show(int64_t done, int64_t total) const;

  std::string label_;
  double began_;
  double next_line_ = 1;  // seconds after that
};

}  // namespace braid
