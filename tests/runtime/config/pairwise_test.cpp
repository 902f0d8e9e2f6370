// Every two options either train together through the real programs, or are refused by name.

#include "tests/support/pairwise.h"

#include "runtime/config/checks.h"
#include "runtime/config/keys.h"
#include "runtime/config/layout.h"
#include "runtime/data/datasets.h"
#include "runtime/job/device.h"
#include "runtime/job/inputs.h"
#include "runtime/job/top1_routing.h"
#include "runtime/plan/search.h"
#include "runtime/sources/load_config.h"
#include "tests/runtime/config/option_levels.h"
#include "tests/runtime/data/data_files.h"
#include "tests/support/train.h"
#include "tests/support/variables.h"

namespace braid::test {
namespace {

using Settings = std::map<std::string, std::string>;

constexpr int kMaxPairwiseRanks = 4;

OptionLevels all_levels() {
  OptionLevels all = model_levels();
  for (const OptionLevels& more : {tuning_levels(), loss_levels(), run_levels(), layout_levels()})
    all.insert(all.end(), more.begin(), more.end());
  return all;
}

int ranks_for(const Settings& settings) {
  int ranks = 1;
  for (const char* key :
       {"replicas", "parallel.tensor", "parallel.pipeline", "parallel.context", "islands.count"})
    ranks *= settings.contains(key) ? std::stoi(settings.at(key)) : 1;
  return ranks;
}

// Records of the wrong kind take a Python process to refuse, which is too slow for the search.
bool has_data_of_another_loss(const Settings& settings) {
  const bool has_pairs =
      settings.contains("data.train") && settings.at("data.train") == "@/pairs.jsonl";
  return settings.contains("train.loss") ? !has_pairs || settings.contains("data.validation")
                                         : has_pairs;
}

class Pairwise : public Train {
 protected:
  Pairwise() {
    const std::string text = read_file(path("corpus.txt"), "corpus").substr(0, 3000);
    write_atomically(path("corpus.txt"), text);
    for (const std::string name : {"pair", "masked"}) {
      write_atomically(path(name + ".bin"), text);
      write_atomically(path(name + ".idx"), DataFiles::index(Tokens(300, 10), 1, 1));
    }
    std::string mask;
    while (mask.size() < text.size()) mask += std::string("\0\0\0\1\1\1\1\1\1\1", 10);
    write_atomically(path("masked.mask"), mask);
    std::string pairs;
    for (size_t i = 0; i < 200; ++i) {
      pairs += json_text({{"prompt", text.substr(9 * i, 2 + i % 3)},
                          {"chosen", text.substr(9 * i + 4, 3 + i % 7)},
                          {"rejected", text.substr(11 * i, 1 + i % 2)}}) +
               '\n';
    }
    write_atomically(path("pairs.jsonl"), pairs);
    write_atomically(path("base.json"), replace_all(R"({
      "output": "@/run", "model": {"layers": 2, "hidden": 32, "heads": 2, "ffn": 64},
      "data": {"train": "@/corpus.txt", "sequence_length": 16, "split": "90,10",
               "cache": "@/cache"},
      "train": {"steps": 4, "global_batch": 8, "eval_batches": 1, "device": "cpu"},
      "optimizer": {"lr": 3e-3, "eps": 1e-3}, "monitor": {"port": 0}})",
                                                    "@", path("")));
  }

  // Level 0 leaves a key out, even if another needs it.
  Settings settings_of(const Levels& row) const {
    Settings needed;
    Settings own;
    for (size_t i = 0; i < row.size(); ++i) {
      const size_t level = row[i].value_or(0);
      if (level == 0) continue;
      std::istringstream words(options_[i].second[level - 1]);
      words >> own[options_[i].first];
      for (std::string word; words >> word;)
        needed[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
    }
    for (size_t i = 0; i < row.size(); ++i) {
      if (row[i] == 0) needed.erase(options_[i].first);
    }
    own.merge(needed);
    return own;
  }

  Words overrides_of(const Settings& settings) const {
    Words words;
    for (const auto& [key, value] : settings) {
      if (key != "replicas") words.push_back(key + '=' + replace_all(value, "@", path("")));
    }
    return words;
  }

  // The trainer's own checks, which are quick enough for thousands of calls.
  std::optional<std::string> refusal_of(const Settings& settings) const {
    try {
      FlightRecorder recorder;
      Config config = with_inputs_ready(load_config(path("base.json"), overrides_of(settings)),
                                        {0, Store::in_memory(), recorder}, Weights::loaded);
      resolve_device(config.train);
      const Datasets data(config.data, {config.model.vocab, config.model.end_of_text});
      resolve_epochs(config, data.training().per_epoch());
      if (!config.model.pretrained) check_router_can_learn(config.model);  // parents are fresh too
      if (config.choice.is_automatic) {
        best_layouts(config, hardware_, ranks_for(settings), 1);
      } else {
        choose_topology(config, ranks_for(settings));
      }
    } catch (const InputError& error) {
      return error.what();
    }
    return {};
  }

  // The checks fill the cache of raw data, so the job has no progress to show among its errors.
  Words training(const Settings& settings) const {
    EXPECT_EQ(refusal_of(settings), std::nullopt);
    return launched(ranks_for(settings),
                    Words{program("braid"), "train", path("base.json")} + overrides_of(settings));
  }

  std::vector<double> losses_of(Settings settings) {
    const std::string run = concat(settings.contains("output") ? "é é" : "run", runs_++);
    settings["output"] = path(run);
    succeed(training(settings));
    EXPECT_THAT(events(run, "skipped"), testing::IsEmpty());
    std::vector<double> losses;
    for (const Json& step : events(run, "step")) losses.push_back(step.at("loss"));
    return losses;
  }

  // What checkpoint.from branches from: one step of the same model and data.
  void grow_trunk(Settings settings) {
    const bool counts_epochs = settings.contains("train.epochs");  // at one batch size throughout
    std::erase_if(settings, [&](const auto& setting) {
      if (setting.first == "train.global_batch") return !counts_epochs;
      if (setting.first == "train.loss") return false;
      return !setting.first.starts_with("model.") && !setting.first.starts_with("lora.") &&
             (!setting.first.starts_with("data.") || setting.first == "data.skip_steps");
    });
    if (settings.contains("lora.from"))  // the branch puts the adapter on the trunk's weights
      std::erase_if(settings,
                    [](const auto& setting) { return setting.first.starts_with("lora."); });
    settings.merge(Settings{{"output", path("trunk")}, {"train.steps", "1"}});
    // A branch may rely on its parent run for a tokenizer.
    if (settings.contains("data.end_of_text")) settings.emplace("model.tokenizer", "@/model");
    std::filesystem::remove_all(path("trunk"));
    succeed(training(settings));
  }

  // Only rounding in fp32 is small enough to compare, and compression rounds by the shard.
  void expect_to_train(Settings settings) {
    SCOPED_TRACE(concat(ranks_for(settings), " ranks: ", join(overrides_of(settings), " ")));
    if (settings.contains("checkpoint.from")) grow_trunk(settings);
    const std::vector<double> losses = losses_of(settings);
    const auto type = settings.find("train.dpo_loss_type");
    const double first_of_ipo = type != settings.end() && type->second == "ipo" ? 25 : 0;
    EXPECT_THAT(losses, testing::AllOf(testing::Not(testing::IsEmpty()),
                                       testing::Each(testing::Lt(first_of_ipo + 8))));
    for (const char* rounds : {"train.precision", "islands.compression", "parallel.reduce_dtype"}) {
      if (settings.contains(rounds)) return;
    }
    for (const auto& [key, values] : layout_levels()) {
      if (!key.starts_with("islands.")) settings.erase(key);
    }
    settings.erase("train.recompute");
    settings.erase("train.micro_batch");
    EXPECT_THAT(losses, testing::Pointwise(testing::DoubleNear(5e-5), losses_of(settings)));
    ++compared_;
  }

  const OptionLevels options_ = all_levels();
  const ScopedVariables variables_{{{"CUDA_VISIBLE_DEVICES", "-1"}}};
  const Hardware hardware_ = load_hardware("cpu");
  int runs_ = 0;
  int compared_ = 0;
};

TEST(OptionLevels, CoverEveryKey) {
  const OptionLevels levels = all_levels();
  Config config;
  for (const Key& key : keys_of(config))
    EXPECT_THAT(levels, testing::Contains(testing::Key(key.name)));
}

TEST_F(Pairwise, EveryTwoOptionsTrainOrAreRefusedWithAReason) {
  grow_trunk({});
  succeed({program("braid"), "export", path("trunk"), path("model")});
  grow_trunk({{"model.pretrained", "@/model"}, {"lora.rank", "4"}});
  succeed({program("braid"), "export", path("trunk"), path("adapter"), "--adapter"});
  grow_trunk({});
  std::vector<size_t> counts(options_.size());
  std::ranges::transform(options_, counts.begin(),
                         [](const auto& option) { return option.second.size() + 1; });
  const auto accepts = [&](const Levels& row) {
    const Settings settings = settings_of(row);
    return ranks_for(settings) <= kMaxPairwiseRanks && !has_data_of_another_loss(settings) &&
           !refusal_of(settings);
  };
  const PairwiseDesign design = cover_pairs(counts, accepts, /*seed=*/1);

  for (const Levels& pair : design.refused) {
    const Settings settings = settings_of(pair);
    const std::string reason = refusal_of(settings).value_or("it needs too many ranks");
    EXPECT_TRUE(std::ranges::any_of(
        settings,
        [&](const auto& setting) { return reason.find(setting.first) != std::string::npos; }))
        << join(overrides_of(settings), " ") << ": " << reason;
  }
  for (const Levels& row : design.rows) expect_to_train(settings_of(row));
  EXPECT_GT(compared_, 0);
  std::cout << design.rows.size() << " jobs, " << compared_
            << " of them against the plainest layout; " << design.refused.size()
            << " pairs refused\n";
}

}  // namespace
}  // namespace braid::test
