// Configs as people write them.

#include "runtime/config/key_equivalents.h"
#include "runtime/config/keys.h"
#include "runtime/data/file_names.h"
#include "tests/support/configs.h"
#include "tests/support/errors.h"
#include "tests/support/variables.h"

namespace braid::test {
namespace {

TEST(Config, TakesCommentsAByteOrderMarkAndWindowsLines) {
  const Config config = load_text(
      "\xEF\xBB\xBF// mine\r\n{\"model\": {\"layers\": 4, /* wide */ \"hidden\": 96, \"heads\": "
      "6},\r\n"
      "\"data.train\": \"a.txt\", \"train\": {\"steps\": 1e2, \"global_batch\": 16.0}}\r\n");
  EXPECT_EQ(config_json(config), config_json(load_with({})));
}

TEST(Config, TakesQuotedNumbersAndAnyLetterCaseButNotInPaths) {
  EXPECT_EQ(config_json(load_with({R"(model.layers="8")", R"(optimizer.lr="1E-3")",
                                   "model.family=GPT2", "data.shuffle=False", "model.dropout=.5"})),
            config_json(load_with({"model.layers=8", "optimizer.lr=0.001", "model.family=gpt2",
                                   "data.shuffle=false", "model.dropout=0.5"})));
  EXPECT_EQ(load_with({"output=Runs/A"}).output, "Runs/A");
}

TEST(Config, TakesTrailingCommasAndLeavesThoseInTextAlone) {
  const Config config = load_text(R"({"$schema": "./braid.schema.json",
    "output": "a,]\",}\\", "data": {"train": ["a.txt", /* ,] " */ ], // it's "last",
    }, "model": {"layers": 4, "hidden": 96, "heads": 6,}, "train": {"steps": 100, "global_batch": 16},
  })",
                                  {"optimizer.betas=[0.9,0.95,]"});
  EXPECT_EQ(config_json(config), config_json(load_with({R"(output=a,]",}\)"})));
  for (const char* text :
       {"{,}", R"({"output": "a",,})", R"({"data.train": [,]})", R"({"output":,})"})
    EXPECT_THAT([&] { load_text(text); }, fails_saying("mine.json", "line 1"));
}

TEST(Config, TheItemsOfAListMayBeQuotedInAnyCaseOrAlone) {
  const Words loose{R"(optimizer.betas=["0.8", ".9"])",
                    "checkpoint.from=a",
                    "checkpoint.restore=Weights,STEP",
                    "data.split=[9,1]",
                    R"(data.skip_steps="1e1")",
                    "data.validation=b",
                    "output=c\r"};
  const Words clean{"optimizer.betas=[0.8,0.9]",
                    "checkpoint.from=a",
                    R"(checkpoint.restore=["weights","step"])",
                    "data.split=9,1",
                    "data.skip_steps=[10]",
                    R"(data.validation=["b"])",
                    "output=c"};
  EXPECT_EQ(config_json(load_with(loose)), config_json(load_with(clean)));
  for (const std::string key : {"train.steps", "data.skip_steps"})
    EXPECT_THAT([&] { load_with({key + "=1,000"}); }, fails_saying(key, "1,000"));
}

TEST(Config, APathMayBeginAtHome) {
  const TemporaryFolder folder;
  const std::string home = folder.path() / "my [é]";
  std::filesystem::create_directory(home);
  const ScopedVariables variables({{"HOME", home}});
  const Config config = load_with({"output=~/run", R"(data.train=["~/a b.txt", "./~/c", "d~"])",
                                   "checkpoint.from=~", "model.tokenizer=~/t"});
  EXPECT_EQ(config.output, home + "/run");
  EXPECT_EQ(config.checkpoint.from, home);
  EXPECT_EQ(config.model.tokenizer, home + "/t");
  EXPECT_EQ(config_json(config).at("data").at("train"),
            Json::array({{{"path", home + "/a b.txt"}}, "./~/c", "d~"}));
  EXPECT_THAT([] { load_with({"output=~no such user/run"}); },
              fails_saying("output", "home folder"));
}

TEST(Config, AnotherTrainersNameIsAnsweredWithOurs) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"--tensor-model-parallel-size", "Braid has parallel.tensor"},
      {"--seq-length=4096", "Braid has data.sequence_length"},
      {"--lr", "optimizer.lr?"},
      {"model.num_layers=2", "Megatron-LM's num_layers, Braid has model.layers"},
      {"micro-batch-size=2", "Braid has train.micro_batch"},
      {"train_batch_size=2", "DeepSpeed's train_batch_size, Braid has train.global_batch"},
      {R"(zero_optimization={"stage": 3})", "optimizer.shard_weights"},
      {R"(optimizer={"params": {"lr": 1}})", "Braid has optimizer.lr"}};
  for (const auto& [given, answer] : cases)
    EXPECT_THAT([&word = given] { load_with({word}); }, fails_saying(answer));
  EXPECT_THAT([] { load_text(R"({"model_type": "llama"})"); }, fails_saying("model.config="));
}

TEST(Config, EveryAnswerIsAKeyAndIsInTheManual) {
  const Json keys = config_json({});
  const std::string manual = read_file(BRAID_SOURCE_DIR "/docs/from-megatron.md", "manual");
  for (const auto names : {megatron_names(), deepspeed_names()}) {
    for (const auto& [theirs, ours] : names) {
      const std::string key(ours.substr(0, ours.find_first_of("=, ")));
      EXPECT_TRUE(keys.contains(pointer_to(key))) << key;
      const std::string name(theirs);
      EXPECT_THAT(suggest_equivalent_key(name).value_or(""), says(std::string(ours)));
      const size_t row = manual.find(names.data() == megatron_names().data()
                                         ? "`--" + replace_all(name, "_", "-") + '`'
                                         : '`' + name + '`',
                                     manual.find("## Flags"));
      ASSERT_NE(row, std::string::npos) << name;
      EXPECT_THAT(manual.substr(row, manual.find('\n', row) - row), says('`' + key));
    }
  }
}

TEST(Config, WhatIsPastALimitIsRefusedInFewWords) {
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  const auto briefly = [](const auto&... parts) {
    return testing::ThrowsMessage<InputError>(
        testing::AllOf(says(parts...), testing::SizeIs(testing::Lt(1000))));
  };
  EXPECT_THAT([] { load_config("/dev/zero", {}); }, briefly("/dev/zero", "64 MiB"));
  EXPECT_THAT([&] { load_with({"data.train=" + deep}); }, briefly("nested"));
  for (const std::string key :
       {"parallel.partition", "islands.shares", "data.split", "model.layers"})
    EXPECT_THAT([&] { load_with({concat(key, "=\"", deep, '"')}); }, briefly(key));
  EXPECT_THAT([] { load_with({"output=" + std::string(5000, 'a')}); },
              briefly("output", "4,096 bytes"));
  EXPECT_THAT([] { load_with({std::string(1 << 20, 'a') + "=1"}); }, briefly("unknown key"));
  std::string braces = BRAID_SOURCE_DIR "/LICENSE";
  for (int i = 0; i < 60; ++i) braces += "{,}";
  EXPECT_THAT([&] { find_data_files(braces, "data.train"); }, briefly("16,384"));
}

}  // namespace
}  // namespace braid::test
