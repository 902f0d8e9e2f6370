#include "runtime/serve/batched_module.h"

#include <ATen/autocast_mode.h>
#include <torch/nn/modules/linear.h>

#include <random>

#include "tests/support/agreement.h"
#include "tests/support/errors.h"
#include "tests/support/manual_clock.h"

namespace braid::test {
namespace {

ModuleFunction forward_of(torch::nn::Linear linear) {
  return [linear](const NamedTensors& inputs) mutable { return linear(inputs.at("input")); };
}

TEST(ModuleCall, SetsGradientModeForTheCallAloneOnEachOfManyThreads) {
  const auto call_at_random = [](unsigned seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 50; ++i) {
      const bool outside = random() % 2 == 0;
      const bool inside = random() % 2 == 0;
      const c10::AutoGradMode mode(outside);
      const auto check = [&](const NamedTensors&) {
        std::this_thread::yield();
        EXPECT_EQ(c10::GradMode::is_enabled(), inside);
        return at::Tensor();
      };
      call_module(check, {}, {.gradients = inside});
      EXPECT_EQ(c10::GradMode::is_enabled(), outside);
    }
  };
  std::vector<std::jthread> threads(10);
  for (unsigned i = 0; i < threads.size(); ++i) threads[i] = std::jthread(call_at_random, i);
}

TEST(ModuleCall, SetsAutocastForTheCallAloneEvenIfItThrows) {
  const ModuleFunction linear = forward_of(torch::nn::Linear(4, 4));
  const NamedTensors inputs{{"input", noise({4}, 1)}};
  const auto autocasting = [&](const NamedTensors&) -> at::Tensor {
    EXPECT_EQ(linear(inputs).scalar_type(), at::kHalf);
    EXPECT_TRUE(at::autocast::is_autocast_enabled(at::kCUDA));
    EXPECT_FALSE(at::autocast::is_autocast_enabled(at::kMPS));
    EXPECT_EQ(call_module(linear, inputs, {}).scalar_type(), at::kFloat);
    EXPECT_EQ(call_module(linear, inputs, {.autocast = at::kBFloat16}).scalar_type(),
              at::kBFloat16);
    EXPECT_EQ(linear(inputs).scalar_type(), at::kHalf);
    throw std::domain_error("a fault");
  };
  EXPECT_THROW(call_module(autocasting, {}, {.autocast = at::kHalf}), std::domain_error);
  EXPECT_EQ(linear(inputs).scalar_type(), at::kFloat);
  EXPECT_FALSE(at::autocast::is_autocast_enabled(at::kCUDA));
  EXPECT_TRUE(c10::GradMode::is_enabled());
}

TEST(ModuleCall, CastsTheWeightsAsTheyAreNow) {
  const torch::nn::Linear linear(torch::nn::LinearOptions(1, 1).bias(false));
  for (const float weight : {2.0F, 3.0F}) {
    linear->weight.detach().fill_(weight);
    const at::Tensor output =
        call_module(forward_of(linear), {{"input", at::ones({1})}}, {true, at::kBFloat16});
    EXPECT_EQ(output.item<float>(), weight);
  }
}

TEST(BatchedModule, StacksRowsWithoutGradientsAndAutocastsToTheWeights) {
  ManualClock clock;
  const torch::nn::Linear linear(2, 3);
  linear.ptr()->to(at::kBFloat16);
  std::vector<int64_t> sizes;
  const auto watched = [&](const NamedTensors& inputs) {
    sizes.push_back(inputs.at("input").size(0));
    return forward_of(linear)(inputs);
  };
  BatchedModule module(watched, clock.limits(4), {.autocast = linear->weight.scalar_type()});
  std::vector<std::future<at::Tensor>> rows(9);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = module.call({{"input", noise({2}, i)}});
  rows[7].wait();
  clock.let_it_look();
  EXPECT_FALSE(is_ready(rows[8]));
  clock.advance(ManualClock::kMaxWait);
  for (std::future<at::Tensor>& future : rows) {
    const at::Tensor row = future.get();
    EXPECT_THAT(row.sizes().vec(), testing::ElementsAre(3));
    EXPECT_EQ(row.scalar_type(), at::kBFloat16);
    EXPECT_FALSE(row.requires_grad());
  }
  EXPECT_THAT(sizes, testing::ElementsAre(4, 4, 1));
}

TEST(BatchedModule, GivesEachOfManyThreadsItsOwnRow) {
  const auto weighted_sum = [](const NamedTensors& inputs) {
    return inputs.at("x").sum(1) * inputs.at("scale");
  };
  for (const size_t batch_size : {4, 10}) {
    ManualClock clock;
    BatchedModule module(weighted_sum, clock.limits(batch_size));
    for (int round = 0; round < 2; ++round) {
      std::vector<std::future<at::Tensor>> rows(32);
      const auto call = [&](int i) {
        rows[i] =
            module.call({{"x", at::full({2}, 1.0 * i)}, {"scale", at::full({}, round + 1.0)}});
      };
      std::vector<std::jthread> threads(32);
      for (int i = 0; i < 32; ++i) threads[i] = std::jthread(call, i);
      threads.clear();
      clock.advance(ManualClock::kMaxWait);
      for (int i = 0; i < 32; ++i) EXPECT_EQ(rows[i].get().item<int>(), 2 * i * (round + 1));
      EXPECT_EQ(module.size(), 0U);
    }
  }
}

TEST(BatchedModule, ARowThatDiffersFromTheOthersChangesNothingForThem) {
  ManualClock clock;
  BatchedModule module([](const NamedTensors& inputs) { return inputs.at("x") * 2; },
                       clock.limits(2));
  const NamedTensors usual{{"x", at::ones({2})}};
  for (const at::Tensor& odd : {at::ones({3}), at::ones({2}, at::kDouble)}) {
    std::future<at::Tensor> first = module.call(usual);
    const at::Tensor second = module.call({{"x", odd}}).get();
    EXPECT_EQ(second.dtype(), odd.dtype());
    EXPECT_TRUE(second.equal(odd * 2));
    EXPECT_EQ(first.get().scalar_type(), at::kFloat);
  }
  std::future<at::Tensor> misnamed = module.call({{"y", at::ones({2})}});
  EXPECT_TRUE(module.call(usual).get().equal(at::full({2}, 2.0)));
  EXPECT_THROW(misnamed.get(), std::out_of_range);
}

TEST(BatchedModule, RefusesAnOutputWithoutARowForEach) {
  ManualClock clock;
  BatchedModule module([](const NamedTensors& inputs) { return inputs.at("x").sum(); },
                       clock.limits(1));
  EXPECT_THAT([&] { module.call({{"x", at::ones({2})}}).get(); },
              fails_saying<std::invalid_argument>("a row for each"));
}

}  // namespace
}  // namespace braid::test
