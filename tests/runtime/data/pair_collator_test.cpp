#include "runtime/data/pair_collator.h"

#include "runtime/data/batch_loader.h"
#include "tests/support/preference_pairs.h"

namespace braid::test {
namespace {

Tokens values_where(const at::Tensor& values, const at::Tensor& is_wanted) {
  const at::Tensor found = values.masked_select(is_wanted);
  return {found.const_data_ptr<int64_t>(), found.const_data_ptr<int64_t>() + found.numel()};
}

// Returns the pair that the micro-batch has at that place, which its reference tells.
int64_t expect_whole_pair(const Batch& batch, int64_t place, const PreferencePairs& pairs) {
  const PackedPairs packed = batch.pairs.value_or(PackedPairs());
  int64_t pair = 0;
  while (pairs.reference().at(ReferenceLogProbs::key_of(pairs.order().at(pair)))[0] !=
         packed.reference[place][0].item<double>())
    ++pair;
  for (const int64_t side : {0, 1}) {
    const Tokens& sequence = pairs.sequences()[2 * pair + side];
    const at::Tensor is_its = packed.sequence_ids.eq(2 * place + side);
    EXPECT_EQ(values_where(batch.tokens, is_its), Tokens(sequence.begin(), sequence.end() - 1));
    EXPECT_EQ(values_where(batch.labels, is_its.logical_and(batch.labels.ge(0))),
              Tokens(sequence.begin() + pairs.prompt_length(pair), sequence.end()));
    EXPECT_EQ(values_where(batch.positions, is_its),
              counting_documents({std::ssize(sequence) - 1}, 0)[0]);
  }
  return pair;
}

TEST(PairCollator, DealsOutEachPairOnceAndWholeAndEvensOutTheReplicas) {
  constexpr int kReplicas = 4;
  const PreferencePairs pairs(/*count=*/32, /*vocab=*/50, /*sequence_length=*/100);
  std::multiset<int64_t> dealt;
  for (int replica = 0; replica < kReplicas; ++replica) {
    BatchLoader loader(pairs.order(), {0, 32}, {32, 2, 100, {}, {16, &pairs.reference()}},
                       {replica, kReplicas}, at::kCPU);
    for (const Batch& batch : loader.next(1)) {
      EXPECT_EQ(batch.tokens.size(1) % 16, 0);
      EXPECT_LT(batch.pairs.value_or(PackedPairs()).sequence_ids.eq(4).sum().item<int64_t>(), 16);
      EXPECT_EQ(batch.max_labels, batch.labels.ge(0).sum().item<int64_t>());
      for (const int64_t place : {0, 1}) dealt.insert(expect_whole_pair(batch, place, pairs));
    }
    EXPECT_LT(loader.own_load(), 1.03);  // a step waits for the heaviest
  }
  EXPECT_THAT(dealt, testing::ElementsAreArray(counting_documents({32}, 0)[0]));
}

TEST(PairCollator, GivesNoReplicaTheLongestPairsAllTheTime) {
  const PreferencePairs pairs(/*count=*/800, /*vocab=*/50, /*sequence_length=*/100);
  BatchLoader loader(pairs.order(), {0, 800}, {2, 1, 100}, {0, 2}, at::kCPU);
  double loads = 0;
  for (int step = 1; step <= 400; ++step) {
    loader.next(step);
    loads += loader.own_load();
  }
  EXPECT_NEAR(loads / 400, 1, 0.05);
}

TEST(PairCollator, PadsToFewLengthsOnAGpuAndWastesLittle) {
  std::set<int64_t> lengths;
  for (int64_t tokens = 1025; tokens <= 8192; ++tokens) {
    const int64_t length = padded_length(tokens, 32, /*on_gpu=*/true);
    ASSERT_TRUE(length >= tokens && length <= tokens * 9 / 8 && length % 32 == 0) << tokens;
    lengths.insert(length);
  }
  EXPECT_EQ(lengths.size(), 3 * 8);
}

}  // namespace
}  // namespace braid::test
