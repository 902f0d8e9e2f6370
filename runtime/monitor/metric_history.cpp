#include "runtime/monitor/metric_history.h"

#include <algorithm>
#include <cmath>

namespace braid {

void MetricHistory::Summary::join(const Summary& other) {
  count += other.count;
  sum += other.sum;
  least = std::min(least, other.least);
  most = std::max(most, other.most);
}

void MetricHistory::add(int64_t step, std::span<const double> values) {
  if (room_in_last_point_ == 0) {
    if (steps_.size() == kMaxPoints) make_room();
    steps_.emplace_back();
    summaries_.resize(summaries_.size() + names_.size());
    room_in_last_point_ = steps_to_a_point_;
  }
  --room_in_last_point_;
  steps_.back() = step;
  const std::span<Summary> last = std::span(summaries_).last(names_.size());
  for (size_t i = 0; i < last.size(); ++i) {
    if (std::isfinite(values[i])) last[i].join({1, values[i], values[i], values[i]});
  }
}

void MetricHistory::make_room() {
  if (range_ == Range::latest) {
    steps_.erase(steps_.begin());
    summaries_.erase(summaries_.begin(), summaries_.begin() + std::ssize(names_));
    return;
  }
  const size_t width = names_.size();
  for (size_t point = 0; point < kMaxPoints / 2; ++point) {
    steps_[point] = steps_[2 * point + 1];
    for (size_t i = 0; i < width; ++i) {
      summaries_[point * width + i] = summaries_[2 * point * width + i];
      summaries_[point * width + i].join(summaries_[(2 * point + 1) * width + i]);
    }
  }
  steps_.resize(kMaxPoints / 2);
  summaries_.resize(steps_.size() * width);
  steps_to_a_point_ *= 2;
}

Json MetricHistory::json() const {
  Json json{{"step", steps_}};
  for (size_t i = 0; i < names_.size(); ++i) {
    // With no value all three are not finite, which JSON writes as null.
    std::vector<double> means;
    std::vector<double> leasts;
    std::vector<double> mosts;
    for (size_t at = i; at < summaries_.size(); at += names_.size()) {
      means.push_back(summaries_[at].sum / summaries_[at].count);
      leasts.push_back(summaries_[at].least);
      mosts.push_back(summaries_[at].most);
    }
    json[names_[i]] = {{"mean", means}, {"min", leasts}, {"max", mosts}};
  }
  return json;
}

}  // namespace braid
