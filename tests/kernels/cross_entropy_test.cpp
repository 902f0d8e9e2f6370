#include "kernels/cross_entropy.h"

#include <ATen/ATen.h>

#include "kernels/fused/launch.h"
#include "kernels/tuning/loss_tuning.h"
#include "tests/kernels/kernel_test.h"

namespace braid::test {
namespace {

TEST_P(Kernel, CrossEntropyInShardsAndWhole) {
  for (const int64_t vocabulary : {3, 37, 5000}) {
    SCOPED_TRACE(vocabulary);
    const at::Tensor whole = operand({6, vocabulary}, 1, 4);
    const int64_t edge = vocabulary / 2;
    const at::Tensor labels =
        at::tensor(std::vector<int64_t>{0, edge - 1, edge, vocabulary - 1, -1, 1});
    const at::Tensor x = exact(whole);
    const at::Tensor losses = at::cross_entropy_loss(x, labels, {}, at::Reduction::None, -1);
    (losses.sum() / 7).backward();

    // The last shard is empty. Padding is filled with a value that would swamp the rest.
    const std::array<Interval, 3> shards{{{0, edge}, {edge, vocabulary}, {vocabulary, vocabulary}}};
    const std::array<int64_t, 3> widths{round_up(edge, 64), vocabulary - edge + 1, 8};
    std::vector<at::Tensor> logits;
    std::vector<at::Tensor> statistics;
    for (size_t i = 0; i < shards.size(); ++i) {
      logits.push_back(at::full({6, widths.at(i)}, 500, whole.options()));
      logits[i]
          .slice(1, 0, shards.at(i).size())
          .copy_(whole.slice(1, shards.at(i).begin, shards.at(i).end));
      statistics.push_back(
          loss_statistics(kernels(), logits[i], labels.to(device()), shards.at(i)));
    }
    const at::Tensor log_sum_exp = at::stack(statistics).select(1, 0).logsumexp(0);
    const at::Tensor label_logits = at::stack(statistics).select(1, 1).sum(0);
    EXPECT_TRUE(agree((log_sum_exp - label_logits).cpu() * labels.ge(0), losses));

    std::vector<at::Tensor> gradients;
    for (size_t i = 0; i < shards.size(); ++i) {
      loss_gradient(kernels(), logits[i], labels.to(device()), shards.at(i), log_sum_exp,
                    at::full({}, 7.0, device()));
      gradients.push_back(logits[i].slice(1, 0, shards.at(i).size()));
      EXPECT_EQ(norm_of(logits[i].slice(1, shards.at(i).size())), 0);
    }
    EXPECT_TRUE(matches(at::cat(gradients, 1), x.grad()));

    const at::Tensor padded =
        at::constant_pad_nd(whole, {0, round_up(vocabulary, 64) - vocabulary}, 500);
    EXPECT_TRUE(agree(cross_entropy(kernels(), padded, labels.to(device()), vocabulary,
                                    at::full({}, 7.0, device())),
                      losses));
    EXPECT_TRUE(matches(padded.slice(1, 0, vocabulary), x.grad()));
    EXPECT_EQ(norm_of(padded.slice(1, vocabulary)), 0);
  }
}

TEST_P(Kernel, TheZLossAddsItsGradientAndIsGivenApart) {
  const at::Tensor logits = operand({3, 40}, 1, 4);
  const at::Tensor labels = at::tensor(std::vector<int64_t>{7, -1, 39});
  const at::Tensor x = exact(logits);
  const at::Tensor losses = at::cross_entropy_loss(x, labels, {}, at::Reduction::None, -1);
  const at::Tensor squares = x.logsumexp(1).square() * labels.ge(0);
  ((losses + 0.1 * squares).sum() / 7).backward();
  const ZLoss z_loss{0.1, at::empty({3}, device())};
  EXPECT_TRUE(agree(cross_entropy(kernels(), logits, labels.to(device()), 40,
                                  at::full({}, 7.0, device()), kAllRows, z_loss),
                    losses));
  EXPECT_TRUE(agree(z_loss.squares, squares));
  EXPECT_TRUE(matches(logits, x.grad()));
}

TEST_P(Kernel, EachRowsLossHasItsOwnWeightAndTheZLossNone) {
  const at::Tensor logits = operand({4, 40}, 1, 4);
  const at::Tensor labels = at::tensor(std::vector<int64_t>{7, -1, 39, 0});
  const at::Tensor weights = at::tensor({0.3F, 9.0F, -0.2F, 0.0F});
  const at::Tensor x = exact(logits);
  const at::Tensor losses = at::cross_entropy_loss(x, labels, {}, at::Reduction::None, -1);
  (losses * weights + 0.1 * x.logsumexp(1).square() * labels.ge(0) / 7).sum().backward();
  const at::Tensor statistics = loss_statistics(kernels(), logits, labels.to(device()), {0, 40});
  loss_gradient(kernels(), logits, labels.to(device()), {0, 40}, statistics[0],
                at::full({}, 7.0, device()), {0.1}, /*soft_cap=*/0, weights.to(device()));
  EXPECT_TRUE(matches(logits, x.grad()));
}

TEST_P(Kernel, CrossEntropyOfSoftCappedLogits) {
  for (const double cap : {2.0, 30.0}) {
    const at::Tensor logits = operand({3, 40}, 1, 4);
    const at::Tensor labels = at::tensor(std::vector<int64_t>{7, -1, 39});
    const at::Tensor x = exact(logits);
    const at::Tensor losses =
        at::cross_entropy_loss(cap * (x / cap).tanh(), labels, {}, at::Reduction::None, -1);
    (losses.sum() / 7).backward();
    EXPECT_TRUE(agree(cross_entropy(kernels(), logits, labels.to(device()), 40,
                                    at::full({}, 7.0, device()), kAllRows, {}, cap),
                      losses));
    EXPECT_TRUE(matches(logits, x.grad()));
  }
}

TEST_P(Kernel, CrossEntropyTakesMoreRowsThanTeams) {
  const at::Tensor logits = operand({700, 24}, 1, 4);
  const at::Tensor labels = at::arange(700).remainder_(24);
  const at::Tensor x = exact(logits);
  const at::Tensor losses = at::cross_entropy_loss(x, labels, {}, at::Reduction::None);
  losses.sum().backward();
  const Tuned tuning(kernels(), device());
  for (const int64_t in_flight : {fastest_rows_in_flight(tuning.kernels(), logits), int64_t{3}}) {
    const at::Tensor own = logits.clone();
    EXPECT_TRUE(agree(
        cross_entropy(kernels(), own, labels.to(device()), 24, at::ones({}, device()), in_flight),
        losses));
    EXPECT_TRUE(matches(own, x.grad()));
  }
}

TEST_P(Kernel, CrossEntropyTakesHugeLogitsAndReportsBadOnes) {
  const at::Tensor logits = operand({4, 64}, 1, 3000);
  logits[1].sub_(1e5);
  logits[2][20] = NAN;
  logits[3][41] = INFINITY;
  const at::Tensor labels = at::zeros({4}, at::device(device()).dtype(at::kLong));
  const at::Tensor log_sum_exp = loss_statistics(kernels(), logits, labels, {0, 64})[0];
  EXPECT_TRUE(agree(log_sum_exp.slice(0, 0, 2), exact(logits).logsumexp(1).slice(0, 0, 2)));
  EXPECT_FALSE(log_sum_exp.slice(0, 2).isfinite().any().item<bool>());
}

void launch_last_row_only(const fused::Launch& launch) {
  fused::dispatch<fused::SingleLaneTeam>(
      launch, [&](const auto& kernel, auto lane) { kernel(lane, launch.rows - 1); });
}

TEST(CrossEntropy, IndexesPastTwoToTheThirtyFirst) {
  // Only the last row's pages are ever touched.
  const at::Tensor logits = at::empty({17000, 128256}, at::kBFloat16);
  const at::Tensor row = logits[-1].zero_();
  row[128255] = 3;
  const at::Tensor labels = at::full({17000}, 128255, at::kLong);
  const Kernels kernels(launch_last_row_only);
  const at::Tensor statistics = loss_statistics(kernels, logits, labels, {0, 128256});
  EXPECT_NEAR(statistics[0][-1].item<double>(), std::log(128255 + std::exp(3)), 1e-4);
  EXPECT_EQ(statistics[1][-1].item<double>(), 3);
  loss_gradient(kernels, logits, labels, {0, 128256}, statistics[0], at::ones({}));
  EXPECT_EQ(row[128255].item<double>(), -1);
}

}  // namespace
}  // namespace braid::test
