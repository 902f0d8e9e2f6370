#pragma once

#include <cstdint>
#include <iostream>
#include <string>

namespace braid {

// A progress bar. Each update is a new line, so that it reads well in a log;
// updates grow rarer with time, and there is none in the first second.
class ProgressBar {
 public:
  // It counts bytes, unless a `unit` is named, in the singular.
  explicit ProgressBar(std::string label, std::string unit = "", std::ostream& stream = std::cerr);

  // `total` is 0 if it is not known.
  void advance(int64_t done, int64_t total);

  // Always prints, even within the first second.
  void finish(int64_t total) const { show(total, total); }

 private:
  void show(int64_t done, int64_t total) const;
  std::string amount_text(int64_t amount) const;

  std::string label_;
  std::string unit_;
  std::ostream& stream_;
  double began_;
  double next_line_ = 1;  // seconds after began_
};

}  // namespace braid
