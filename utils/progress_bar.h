#pragma once

#include <cstdint>
#include <string>

namespace braid {

// A progress bar for bytes, on stderr. Each update is a new line, so that it reads well in a log;
// updates grow rarer with time, and there is none in the first second.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label);

  // `total` is 0 if it is not known.
  void advance(int64_t done, int64_t total);

  // Always prints, even within the first second.
  void finish(int64_t total) const { show(total, total); }

 private:
  void show(int64_t done, int64_t total) const;

  std::string label_;
  double began_;
  double next_line_ = 1;  // seconds after began_
};

}  // namespace braid
