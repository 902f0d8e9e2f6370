#pragma once

#include <limits>
#include <span>
#include <string>
#include <vector>

#include "utils/json_text.h"

namespace braid {

// Downsampled metric series for the dashboard's charts. Each point has the mean, min and max of its
// steps, so that a spike of one step in a million still shows.
class MetricHistory {
 public:
  static constexpr size_t kMaxPoints = 1000;

  // When full, `whole_run` merges adjacent points, and `latest` drops the oldest.
  enum class Range : uint8_t { whole_run, latest };

  MetricHistory(std::vector<std::string> names, Range range)
      : names_(std::move(names)), range_(range) {}

  const std::vector<std::string>& names() const { return names_; }

  // One value per name. Non-finite values are skipped.
  void add(int64_t step, std::span<const double> values);

  // {"step": [...], NAME: {"mean": [...], "min": [...], "max": [...]}}. A point has its last step.
  Json json() const;

 private:
  struct Summary {
    double count = 0;
    double sum = 0;
    double least = std::numeric_limits<double>::infinity();
    double most = -std::numeric_limits<double>::infinity();

    void join(const Summary& other);
  };

  void make_room();

  std::vector<std::string> names_;
  Range range_;
  std::vector<int64_t> steps_;      // by point
  std::vector<Summary> summaries_;  // by point, and then by name
  int64_t steps_to_a_point_ = 1;
  int64_t room_in_last_point_ = 0;
};

}  // namespace braid
