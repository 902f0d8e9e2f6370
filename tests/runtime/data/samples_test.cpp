#include <set>

#include "tests/runtime/data/data_files.h"

namespace braid::test {
namespace {

constexpr Split kNoValidation{{1, 0, 0}};

TEST(Permutation, IsOneForEveryCount) {
  for (int64_t count = 1; count <= 300; ++count) {
    std::set<int64_t> seen;
    for (int64_t i = 0; i < count; ++i) seen.insert(permuted(i, count, count));
    ASSERT_EQ(std::ssize(seen), count);
    ASSERT_EQ(*seen.rbegin(), count - 1);
  }
}

TEST(Permutation, SendsAnIndexAnywhereEqually) {
  std::array<int, 10> landed{};
  for (uint64_t key = 0; key < 10000; ++key) ++landed.at(permuted(3, 10, key));
  for (const int count : landed) EXPECT_NEAR(count, 1000, 150);  // five standard errors
}

TEST_F(Data, InOrderSamplesTileTheSplitAndWrapRound) {
  const std::string text = file("text", bytes_as<uint8_t>(counting_documents({100}, 0)[0]));
  const Datasets data({.train = {{.path = text, .format = BareFormat::bytes}},
                       .split = {{6, 3, 1}},
                       .sequence_length = 10},
                      kAnyToken);
  EXPECT_EQ(first_tokens(data.training(), {0, 7}), (Tokens{0, 10, 20, 30, 40, 0, 10}));
  EXPECT_EQ(first_tokens(data.validation().at(0).order, {0, 3}), (Tokens{60, 70, 60}));
  EXPECT_EQ(sample_at(data.training(), 1).labels, counting_documents({10}, 11)[0]);
}

TEST_F(Data, APairIsSplitByItsSequencesAndOwnSetsLeaveItWhole) {
  DataConfig config{.train = {{pair("a", counting_documents({5, 0, 30, 6, 9}))}},
                    .split = {{70, 30, 0}},
                    .sequence_length = 4};
  EXPECT_EQ(Datasets(config, kAnyToken).training_tokens(), 41) << "3.5 sequences round to 4";
  config.validation = {{pair("b", {{1, 2, 3, 4, 5}})}, {.path = path("a"), .name = "again"}};
  const Datasets data(config, kAnyToken);
  EXPECT_EQ(data.training_tokens(), 50);
  EXPECT_THAT(data.notices(), testing::ElementsAre(says("repeats data from data.train")));
  EXPECT_EQ(data.validation().at(0).name, path("b"));
  EXPECT_EQ(data.validation().at(1).name, "again");
  EXPECT_EQ(data.validation().at(1).order.per_epoch(), 12);
}

TEST_F(Data, UnshuffledSourcesWithoutWeightsFollowOneAnother) {
  const Datasets data({.train = {{pair("a", counting_documents({5}, 10))},
                                 {pair("b", counting_documents({7}, 20))},
                                 {pair("c", counting_documents({3}, 30))}},
                       .split = kNoValidation,
                       .sequence_length = 2,
                       .shuffle = false},
                      kAnyToken);
  EXPECT_EQ(first_tokens(data.training(), {0, 8}), (Tokens{10, 12, 20, 22, 24, 30, 10, 12}));
}

TEST_F(Data, EachEpochVisitsEachSampleOnceInAnOrderOfItsOwn) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    DataConfig config{.split = kNoValidation, .sequence_length = draw(random, 1, 5)};
    Tokens windows;
    for (int64_t source = draw(random, 1, 5); source > 0; --source) {
      const Documents documents =
          counting_documents(random_lengths(random, 20, 4, 9), 1000 * source);
      config.train.push_back({pair(std::to_string(source), documents)});
      const Tokens all = joined(documents);
      for (size_t i = 0; i + config.sequence_length < all.size(); i += config.sequence_length)
        windows.push_back(all[i]);
    }
    const Datasets data(config, kAnyToken);
    const int64_t count = std::ssize(windows);
    ASSERT_EQ(data.training().per_epoch(), count);
    const auto visit = [&](uint64_t seed, int64_t epoch) {
      return first_tokens(DataPosition::first(data).order(data, seed),
                          {epoch * count, (epoch + 1) * count});
    };
    const std::set<Tokens> orders{visit(1, 0), visit(1, 1), visit(1, 1'000'000'000), visit(2, 0),
                                  windows};
    EXPECT_EQ(orders.size(), 5U);
    for (const Tokens& order : orders)
      EXPECT_EQ(std::multiset(order.begin(), order.end()),
                std::multiset(windows.begin(), windows.end()));
  }
}

// An isolated pack's documents, without its padding of zeros.
Documents unpacked(const Sample& sample) {
  Documents documents;
  for (size_t i = 0; i < sample.tokens.size() && sample.tokens[i] != 0; ++i) {
    if (std::ranges::count(sample.starts, i) > 0) documents.push_back({sample.tokens[i]});
    if (sample.labels[i] != kMaskedLabel) documents.back().push_back(sample.labels[i]);
  }
  return documents;
}

TEST_F(Data, AnEpochOfPacksHoldsEachDocumentOnceAndWhole) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 12; ++trial) {
    const int64_t length = draw(random, 2, 24);
    Documents documents =
        counting_documents(random_lengths(random, draw(random, 1, 300), 2, length + 1), 2);
    for (Tokens& document : documents) document.back() = 1;
    const std::string entry =
        trial % 2 == 0 ? pair("p", documents) : shard<uint32_t>("s", joined(documents));
    const Datasets data({.train = {{entry}},
                         .split = kNoValidation,
                         .sequence_length = length,
                         .packing = Packing::whole,
                         .isolate_documents = true},
                        {10000, 1});
    const SampleOrder order = DataPosition::first(data).order(data, trial);
    std::multiset<Tokens> seen;
    for (int64_t place = 0; place < order.per_epoch(); ++place) {
      for (const Tokens& document : unpacked(sample_at(order, place))) seen.insert(document);
    }
    EXPECT_EQ(seen, std::multiset(documents.begin(), documents.end())) << trial;
  }
}

TEST_F(Data, PacksAreNearlyFull) {
  std::mt19937 random(3);
  const Corpus corpus({pair("p", counting_documents(random_lengths(random, 2000, 2, 64)))}, "",
                      kAnyToken);
  // Closing a pack at the first document that does not fit would fill 0.83.
  EXPECT_LT(SequencePacker(corpus, {0, corpus.size()}, 128).count() * 128,
            corpus.size() * 100 / 95);
}

TEST_F(Data, AMaskChoosesPackingAndIsolationUnlessTheConfigDoes) {
  DataConfig config{.train = {{pair("chat", {{1, 2, 3}, {4, 5, 6, 7}, {8, 9}})}},
                    .split = kNoValidation,
                    .sequence_length = 5};
  file("chat.mask", bytes_as<uint8_t>({0, 0, 1, 1, 0, 1, 1, 0, 1}));
  const auto first = [&] {
    const Sample sample = sample_at(Datasets(config, kAnyToken).training(), 0);
    return Documents{sample.tokens, sample.labels, sample.starts};
  };
  EXPECT_EQ(first(), (Documents{{1, 2, 3, 8, 9}, {-1, 3, -1, 9, -1}, {0, 3}}));
  config.packing = Packing::stream;
  EXPECT_EQ(first(), (Documents{{1, 2, 3, 4, 5}, {-1, 3, -1, -1, 6}, {0, 3}}));
  EXPECT_THAT(Datasets(config, kAnyToken).notices(), testing::Contains(says("records are cut")));
  config.isolate_documents = false;
  EXPECT_EQ(first(), (Documents{{1, 2, 3, 4, 5}, {-1, 3, 4, -1, 6}, {0}}));
}

TEST_F(Data, ARunOfEndsOfTextIsOneDocumentWithNoLabel) {
  const Datasets data({.train = {{shard<uint16_t>("s", {5, 9, 9, 9, 9, 6, 7, 9, 9, 8, 4})}},
                       .split = kNoValidation,
                       .sequence_length = 10,
                       .isolate_documents = true},
                      {10, 9});
  const Sample sample = sample_at(data.training(), 0);
  EXPECT_EQ(sample.starts, (Tokens{0, 2, 5, 8, 9}));
  EXPECT_EQ(sample.labels, (Tokens{9, -1, -1, -1, -1, 7, 9, -1, -1, 4}));
}

TEST_F(Data, WhatCannotBeCutIntoSamplesIsRefusedWithTheFix) {
  const auto expect_refused = [](const DataConfig& config, const auto&... parts) {
    EXPECT_THAT([&] { Datasets(config, kAnyToken).training(); }, fails_saying(parts...));
  };
  const std::vector<DataEntry> text{{file("text", std::string(100, 'a'))}};
  expect_refused({.train = text, .sequence_length = 98}, "text' is too short", "98 for training");
  expect_refused({.train = text, .sequence_length = 2}, "2 for validation", "data.split=100,0");
  expect_refused({.train = text, .validation = {{file("none", "")}}, .sequence_length = 2},
                 "data.validation: ", "none' is too short");
  expect_refused({.train = text, .isolate_documents = true}, "text' has no index",
                 "model.end_of_text");

  Tokens lengths(300, 3);
  lengths[40] = 6;
  lengths[250] = 700;
  const std::vector<DataEntry> records{{pair("records", counting_documents(lengths))}};
  expect_refused({.train = records, .sequence_length = 4, .packing = Packing::whole}, "records.bin",
                 "700 tokens, from token 753", "--max-length 4");
  expect_refused({.train = {{pair("few", counting_documents({50, 50}))}}, .sequence_length = 4},
                 "few'", "in 2 documents", "leaves 0 for validation", "between documents");

  DataConfig two{.train = {records[0], {file("tiny", "ab")}}, .sequence_length = 4};
  EXPECT_THAT(Datasets(two, kAnyToken).notices(),
              testing::Contains(says("tiny'", "left out of training")));
  two.train[0].weight = two.train[1].weight = 1;
  expect_refused(two, "tiny' is too short");
}

}  // namespace
}  // namespace braid::test
