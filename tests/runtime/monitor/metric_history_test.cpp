#include "runtime/monitor/metric_history.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

namespace braid::test {
namespace {

TEST(MetricHistory, SummarisesEveryStepOfALongRunInFewPoints) {
  MetricHistory history({"value"}, MetricHistory::Range::whole_run);
  std::mt19937 random(1);
  std::vector<double> values(100'003);
  for (int64_t step = 1; step <= std::ssize(values); ++step) {
    values[step - 1] = static_cast<double>(random() % 100'000);
    history.add(step, {&values[step - 1], 1});
  }
  const Json json = history.json();
  const std::vector<size_t> ends = json.at("step");
  ASSERT_GT(ends.size(), MetricHistory::kMaxPoints / 2);
  ASSERT_LE(ends.size(), MetricHistory::kMaxPoints);
  EXPECT_EQ(ends.back(), values.size());
  for (size_t point = 0, begin = 0; point < ends.size(); begin = ends[point++]) {
    const std::span<double> run = std::span(values).subspan(begin, ends[point] - begin);
    EXPECT_EQ(json["value"]["min"][point], std::ranges::min(run));
    EXPECT_EQ(json["value"]["max"][point], std::ranges::max(run));
    EXPECT_EQ(json["value"]["mean"][point],
              std::reduce(run.begin(), run.end()) / static_cast<double>(run.size()));
  }
}

TEST(MetricHistory, KeepsTheLatestStepsAsTheyAreWithGapsForWhatIsNotFinite) {
  MetricHistory history({"a", "b"}, MetricHistory::Range::latest);
  for (int step = 1; step <= 2500; ++step)
    history.add(step, std::vector{step * 1.0, step == 2500 ? NAN : -1.0});
  const Json json = Json::parse(json_text(history.json()));
  EXPECT_EQ(json["step"].front(), 1501);
  EXPECT_EQ(json["a"]["mean"], json["step"]);
  EXPECT_EQ(json["b"]["max"][998], -1);
  EXPECT_TRUE(json["b"]["mean"].back().is_null() && json["b"]["min"].back().is_null());
}

}  // namespace
}  // namespace braid::test
