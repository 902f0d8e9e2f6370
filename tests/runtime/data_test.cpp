#include <ATen/ops/cat.h>

#include <fstream>
#include <set>

#include "runtime/data/batch_loader.h"
#include "runtime/monitor/step_meter.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

using Tokens = std::vector<int64_t>;

class Data : public testing::Test {
 protected:
  std::string file_with(const std::string& name, const std::string& text) const {
    replace_file(folder_.path() / name, text);
    return folder_.path() / name;
  }

  // Token k is k, so a sample's first token tells where it starts.
  Corpus counting_corpus(int length) const {
    std::string text(length, '\0');
    std::iota(text.begin(), text.end(), 0);
    return {{file_with("counting", text)}, 256};
  }

  static Tokens starts(const Samples& samples, Interval numbers) {
    Tokens found;
    for (int64_t sample = numbers.begin; sample < numbers.end; ++sample) {
      Tokens tokens(samples.sequence_length());
      Tokens labels(samples.sequence_length());
      samples.read(sample, tokens, labels);
      EXPECT_EQ(labels.back(), tokens.front() + samples.sequence_length());
      found.push_back(tokens.front());
    }
    return found;
  }

 private:
  TemporaryFolder folder_;
};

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

TEST_F(Data, FilesFormOneStreamOfBytes) {
  const Corpus corpus({file_with("a", "ab"), file_with("empty", ""), file_with("c", "\xff\n\r")},
                      256);
  Tokens tokens(4);
  corpus.read(1, tokens);
  EXPECT_EQ(tokens, (Tokens{'b', 255, '\n', '\r'}));
  EXPECT_THROW(corpus.read(2, tokens), std::invalid_argument);
}

TEST_F(Data, OffsetsPastFourGibibytesAreRight) {
  constexpr int64_t kFar = (int64_t{1} << 32) + 5;
  const std::string path = file_with("sparse", "");
  std::ofstream(path).seekp(kFar) << "a\xf0";
  Tokens tokens(2);
  Corpus({path}, 256).read(kFar, tokens);
  EXPECT_EQ(tokens, (Tokens{'a', 0xf0}));
  EXPECT_THAT([&] { Corpus({path}, 128).read(kFar, tokens); },
              fails_saying("token 240 at offset 4294967302"));
}

TEST_F(Data, ABadTokenIsNamedWithItsFileAndOffset) {
  const std::vector paths{file_with("good.txt", "plain"), file_with("bad.txt", "caf\xc3\xa9")};
  EXPECT_THAT([&] { Corpus(paths, 128); },
              fails_saying("bad.txt", "token 195 at offset 3", "model.vocab=256"));
}

TEST_F(Data, InOrderSamplesTileTheSplitAndWrapRound) {
  const Corpus corpus = counting_corpus(100);
  const SplitSamples split =
      split_corpus(corpus, {.split = {{6, 3, 1}}, .sequence_length = 10, .shuffle = false}, 1);
  EXPECT_EQ(starts(split.training, {0, 7}), (Tokens{0, 10, 20, 30, 40, 0, 10}));
  EXPECT_EQ(starts(split.validation.value_or(split.training), {0, 3}), (Tokens{60, 70, 60}));
}

TEST_F(Data, EachEpochVisitsEachWindowOnceInAnOrderOfItsOwn) {
  const Corpus corpus = counting_corpus(121);
  const auto order = [&](uint64_t seed, int64_t epoch) {
    return starts(split_corpus(corpus, {.split = {{1, 0, 0}}, .sequence_length = 4}, seed).training,
                  {30 * epoch, 30 * (epoch + 1)});
  };
  const Tokens in_order = starts({corpus, {0, 121}, 4, std::nullopt}, {0, 30});
  const std::set<Tokens> orders{order(1, 0), order(1, 1), order(2, 0), in_order};
  EXPECT_EQ(orders.size(), 4U);
  for (const Tokens& visited : orders)
    EXPECT_THAT(visited, testing::UnorderedElementsAreArray(in_order));
}

TEST_F(Data, ATooShortPartIsRefusedWithTheMend) {
  const Corpus corpus = counting_corpus(100);
  EXPECT_THAT([&] { split_corpus(corpus, {.sequence_length = 98}, 1); },
              fails_saying("counting", "too short", "98 for training"));
  EXPECT_THAT([&] { split_corpus(corpus, {.sequence_length = 2}, 1); },
              fails_saying("2 for validation", "data.split=100,0"));
}

TEST_F(Data, ReplicasShareOutTheGlobalBatchAtStableAddresses) {
  const Corpus corpus = counting_corpus(121);
  const Samples samples(corpus, {0, 121}, 4, std::nullopt);
  BatchLoader loader({.global_batch = 8, .micro_batch = 2, .sequence_length = 4}, {1, 2}, at::kCPU);
  const void* address = loader.training_batch(samples, 0, 1)[1].tokens.data_ptr();
  const std::span<const Batch> batches = loader.training_batch(samples, 8, 2);
  const at::Tensor ids = at::cat({batches[0].sample_ids, batches[1].sample_ids});
  EXPECT_THAT(std::vector(ids.data_ptr<int64_t>(), ids.data_ptr<int64_t>() + 4),
              testing::ElementsAre(10, 11, 14, 15));
  EXPECT_EQ(batches[1].tokens.data_ptr(), address);
  for (const Batch& batch : batches) {
    EXPECT_TRUE(batch.tokens.equal(batch.positions.add(batch.sample_ids.unsqueeze(1), 4)));
    EXPECT_TRUE(batch.labels.equal(batch.tokens.add(1)));
    EXPECT_EQ(batch.step.item<int64_t>(), 2);
    EXPECT_EQ(batch.token_count.item<float>(), 32);
  }

  const std::span<const Batch> last = loader.evaluation_batch(samples, 1, 11);
  EXPECT_EQ(last[0].labels.ge(0).sum().item<int64_t>(), 4) << "sample 10 counts, and 11 does not";
  EXPECT_EQ(last[1].labels.ge(0).sum().item<int64_t>(), 0);
  EXPECT_EQ(last[0].token_count.item<float>(), 44);
}

TEST(PeakFlops, IsKnownByTheDriversName) {
  EXPECT_EQ(peak_flops("NVIDIA H100 80GB HBM3"), 989e12);
  EXPECT_EQ(peak_flops("NVIDIA H100 PCIe"), 756e12);
  EXPECT_EQ(peak_flops("NVIDIA A100-SXM4-80GB"), 312e12);
  EXPECT_EQ(peak_flops("NVIDIA RTX A1000"), std::nullopt);
}

}  // namespace
}  // namespace braid::test
