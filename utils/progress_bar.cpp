#include "utils/progress_bar.h"

#include <algorithm>

#include "utils/host.h"
#include "utils/printable.h"
#include "utils/text.h"

namespace braid {
namespace {

constexpr int64_t kBarWidth = 20;
constexpr double kMaxSecondsBetweenLines = 30;

}  // namespace

ProgressBar::ProgressBar(std::string label, std::string unit, std::ostream& stream)
    : label_(std::move(label)), unit_(std::move(unit)), stream_(stream), began_(steady_seconds()) {}

std::string ProgressBar::amount_text(int64_t amount) const {
  return unit_.empty() ? bytes_text(amount) : counted(amount, unit_);
}

void ProgressBar::advance(int64_t done, int64_t total) {
  const double seconds = steady_seconds() - began_;
  if (seconds < next_line_ || done == total) return;
  next_line_ = seconds + std::clamp(seconds / 4, 1.0, kMaxSecondsBetweenLines);
  show(done, total);
}

void ProgressBar::show(int64_t done, int64_t total) const {
  std::string state = amount_text(done);
  if (total > 0) {
    done = std::clamp<int64_t>(done, 0, total);
    std::string bar(done * kBarWidth / total, '#');
    bar.resize(kBarWidth, '.');
    state = concat('[', bar, "] ", done * 100 / total, "% of ", amount_text(total));
  }
  const double seconds = steady_seconds() - began_;
  if (done == total) {
    state += " in " + duration_text(seconds);
  } else if (done > 0 && total > 0) {
    const double left = seconds * static_cast<double>(total - done) / static_cast<double>(done);
    state += concat(", ", duration_text(left), " left");
  }
  stream_ << concat(printable(label_), ' ', state, '\n') << std::flush;
}

}  // namespace braid
