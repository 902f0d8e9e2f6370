#include "runtime/config/checks.h"
#include "runtime/config/keys.h"
#include "runtime/sources/load_config.h"
#include "tests/runtime/data/data_files.h"

namespace braid::test {
namespace {

class DataKeys : public Data {
 protected:
  Config load(const std::vector<std::string>& overrides,
              const std::string& length = R"("steps": 5)") const {
    return load_config(file("run.json", R"({"model": {"layers": 1, "hidden": 8, "heads": 1},
        "data.train": "a", "train": {"global_batch": 4, )" +
                                            length + "}}"),
                       overrides);
  }

  Json entries(const std::string& value) const {
    return config_json(load({"data.train=" + value})).at("data").at("train");
  }
};

TEST_F(DataKeys, MegatronsListWorksInEverySpelling) {
  const Json expected =
      Json::parse(R"([{"path": "x/a", "weight": 0.3}, {"path": "b", "weight": 7}])");
  for (const char* value : {"0.3 x/a 7 b", " .3\tx/a\n7. b ", R"(["3e-1", "x/a", "7", "b"])",
                            R"([0.3, "x/a", 7, "b"])", R"(["0.3 x/a 7 b"])"}) {
    EXPECT_EQ(entries(value), expected) << value;
  }
  EXPECT_EQ(entries(json_text(expected)), expected);
  EXPECT_EQ(entries("my book.txt"), Json::parse(R"([{"path": "my book.txt"}])"));
  EXPECT_EQ(entries(pair("a", {{1}}) + " b"), Json::array({path("a"), "b"}));
  for (const char* exact : {R"([{"path": "2024"}, "a"])", R"([{"path": "2024 books/*"}])"}) {
    EXPECT_EQ(entries(exact), Json::parse(exact));
  }
}

TEST_F(DataKeys, AMistakeInAnEntryIsNamed) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"data.train=0.3 a 0.7", "breaks off at \"0.7\""},
      {"data.train=0.3 a b c", "breaks off at \"b\""},
      {"data.train=-1 a 2 b", "\"weight\" must be a number from 0"},
      {"data.train=0 a 0 b", "every weight is 0"},
      {R"(data.train=["a", {"path": "b", "weight": 1}])", "'a' has no weight"},
      {R"(data.train={"path": "a", "wieght": 1})", "'wieght' is no key"},
      {R"(data.train={"weight": 1})", "\"path\" must be"},
      {R"(data.validation=["a", {"path": "b", "name": "a"}])", "two sets are called 'a'"},
      {R"(data.validation={"path": "b", "weight": 1})", "Choose from: path, name"},
      {"data.validation=1 a 2 b", "takes no weights"},
      {"data.packing=full", "stream, whole"}};
  for (const auto& mistake : cases)
    EXPECT_THAT([&] { load({mistake.first}); }, fails_saying(mistake.second));
}

TEST_F(DataKeys, EpochsBecomeStepsThatLeaveNoSampleOut) {
  const auto steps = [](Config config) {
    resolve_epochs(config, 10);
    return config.train.steps;
  };
  EXPECT_EQ(steps(load({"train.epochs=1"})), 3);
  EXPECT_EQ(steps(load({}, R"("epochs": 2.8)")), 7);
  EXPECT_EQ(steps(load({"train.steps=9"}, R"("epochs": 2)")), 9);
  EXPECT_EQ(steps(load({}, R"("epochs": 2, "steps": 5)")), 5);
  EXPECT_THAT([&] { steps(load({}, R"("epochs": 2, "steps": 6)")); },
              fails_saying("makes 5 steps"));
  EXPECT_THAT([&] { steps(load({"train.epochs=1e20"})); }, fails_saying("lower it"));
  EXPECT_THAT([&] { steps(load({"train.epochs=1", "monitor.trace_steps=4"})); },
              fails_saying("step 4"));
}

}  // namespace
}  // namespace braid::test
