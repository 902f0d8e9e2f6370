#pragma once

#include <fstream>
#include <random>

#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "utils/json_text.h"

namespace braid::test {

// Runs the real programs, on configs/tiny.json.
class Train : public testing::Test {
 protected:
  Train() {
    const Words words{"braid ", "trains ", "on ", "many ", "ranks ", "and ", "agrees. "};
    std::mt19937 random(1);
    std::string text;
    while (text.size() < 20000) text += words[random() % words.size()];
    write_atomically(path("corpus.txt"), text);
  }

  std::string path(const std::string& name) const { return folder_.path() / name; }

  Words command(const std::string& run, const Words& overrides) const {
    return Words{program("braid"),      "train",
                 "configs/tiny.json",   "data.train=" + path("corpus.txt"),
                 "output=" + path(run), "train.device=cpu",
                 "train.steps=3",       "monitor.port=0"} +
           overrides;
  }

  std::vector<Json> events(const std::string& run, const std::string& kind) const {
    std::vector<Json> found;
    std::ifstream file(path(run) + "/metrics.jsonl");
    for (std::string line; std::getline(file, line);) {
      const Json record = Json::parse(line);
      EXPECT_GT(record.at("time"), 1e9);
      if (record.at("event") == kind) found.push_back(record);
    }
    return found;
  }

  void expect_same(const char* kind, const char* field, const std::string& run,
                   double tolerance) const {
    const std::vector<Json> expected = events("alone", kind);
    const std::vector<Json> actual = events(run, kind);
    ASSERT_FALSE(expected.empty());
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      const double value = expected[i].value(field, 0.0);
      EXPECT_NEAR(actual[i].value(field, 0.0), value, tolerance * value)
          << field << " of " << kind << ' ' << i;
    }
  }

  static Finished succeed(const Words& words) {
    Finished job = run_program(words);
    EXPECT_EQ(job.status, 0);
    EXPECT_EQ(job.errors, "");
    return job;
  }

  static void expect_refusal(const Words& words, const Words& parts) {
    const Finished job = run_program(words);
    EXPECT_EQ(job.status, 2);
    EXPECT_EQ(occurrences(job.errors, "braid: ") + occurrences(job.errors, "braidrun: "), 1)
        << job.errors;
    for (const std::string& part : parts) EXPECT_THAT(job.errors, says(part));
  }

 private:
  TemporaryFolder folder_;
};

}  // namespace braid::test
