#include "parallel/averaging/part_container.h"

#include <ATen/ops/full_like.h>
#include <ATen/ops/zeros.h>

#include <random>

#include "tests/support/agreement.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

using Tensors = std::vector<at::Tensor>;
using Fractions = std::vector<double>;

Tensors unwritten_like(const Tensors& tensors) {
  Tensors outputs;
  for (const at::Tensor& tensor : tensors) outputs.push_back(at::full_like(tensor, NAN));
  return outputs;
}

// The peers answer at random paces. Returns how many outputs came before the last part was read.
size_t expect_sines(const Tensors& inputs, const Fractions& fractions, int64_t values_per_part,
                    std::mt19937& random) {
  TensorPartContainer container(unwritten_like(inputs), fractions, values_per_part);
  std::vector<int> turns;
  for (int peer = 0; peer < std::ssize(fractions); ++peer) {
    turns.insert(turns.end(), container.parts_of(peer).size(), peer);
    EXPECT_TRUE(fractions[peer] > 0 || container.parts_of(peer).empty());
  }
  std::ranges::shuffle(turns, random);
  std::vector<size_t> answered(fractions.size());
  size_t taken = 0;
  size_t early = 0;
  for (const int peer : turns) {
    early = taken;
    const TensorPart& part = container.parts_of(peer)[answered[peer]];
    EXPECT_LE(part.range.size(), values_per_part);
    container.put_result(peer, answered[peer]++, part.in(inputs).sin());
    while (const std::optional<at::Tensor> output = container.take_output()) {
      EXPECT_EQ(output->sizes(), inputs.at(taken).sizes());
      EXPECT_TRUE(output->allclose(inputs[taken++].sin()));
    }
  }
  EXPECT_EQ(taken, inputs.size());
  return early;
}

TEST(TensorPartContainer, GivesBackTensorsOfAnyShapeInOrderWhateverThePartsAndFractions) {
  const std::vector<std::vector<int64_t>> shapes{
      {3000, 128}, {128}, {1, 1, 1, 1, 1, 1, 8}, {1, 0}, {0}, {}, {65536}, {1020}, {512, 640}};
  std::mt19937 random(1);
  for (const int count : {1, 3, 5, 12}) {
    for (const int64_t values_per_part : {7834L, 1L << 18, 2'500'000'000L}) {
      for (const Fractions& fractions :
           {Fractions{1, 1}, {0.333, 0.1667, 0.5003}, {1, 0}, {0, 0.4, 0.6, 0}}) {
        Tensors inputs;
        for (int i = 0; i < count; ++i)
          inputs.push_back(noise(shapes[random() % shapes.size()], i));
        expect_sines(inputs, fractions, values_per_part, random);
      }
    }
  }
}

TEST(TensorPartContainer, TakesEmptyTensorsAndMorePeersThanElements) {
  std::mt19937 random(2);
  for (const std::vector<int64_t>& sizes :
       {std::vector<int64_t>{}, {0}, {0, 0, 1}, {0, 999, 0, 0}}) {
    Tensors inputs;
    for (const int64_t size : sizes) inputs.push_back(noise({size}, 3));
    for (const Fractions& fractions :
         {Fractions{0.33, 0.44, 0.23}, {0.5, 0.5}, {0.1, 0, 0.9}, {0, 1}, {1}, Fractions(9, 0.1)}) {
      expect_sines(inputs, fractions, 4, random);
    }
  }
}

TEST(TensorPartContainer, GivesOutputBeforeAllInputIsRead) {
  std::mt19937 random(3);
  const Tensors inputs{noise({20, 20}, 1), noise({10, 40}, 2), noise({40, 10}, 3),
                       noise({3000}, 4)};
  EXPECT_EQ(expect_sines(inputs, {0.4, 0.3, 0.2, 0.1}, 16, random), 3U);
}

std::string assignment(const std::vector<int64_t>& sizes, const Fractions& fractions,
                       int64_t part) {
  Tensors tensors;
  for (const int64_t size : sizes) tensors.push_back(at::zeros({size}));
  const TensorPartContainer container(tensors, fractions, part);
  std::string text;
  for (int peer = 0; peer < std::ssize(fractions); ++peer) {
    for (const auto& [tensor, range] : container.parts_of(peer))
      text += concat(static_cast<char>('a' + tensor), range.begin, '-', range.end, ' ');
    text += '|';
  }
  return text;
}

TEST(TensorPartContainer, GivesAStraddlingPartToTheFirstPeerThatOverlapsItMost) {
  EXPECT_EQ(assignment({10}, {1, 1}, 4), "a0-4 |a4-8 a8-10 |");
  EXPECT_EQ(assignment({12}, {1, 1}, 4), "a0-4 a4-8 |a8-12 |");
  EXPECT_EQ(assignment({10}, {3, 4, 3}, 100), "|a0-10 ||");
  EXPECT_EQ(assignment({3, 0, 6}, {1, 0, 2}, 4), "a0-3 b0-0 ||c0-4 c4-6 |");
}

TEST(TensorPartContainer, RefusesBadFractionsAndResultsOutOfOrder) {
  const Tensors tensors{at::zeros({8})};
  for (const Fractions& bad : {Fractions{}, {0, 0}, {2, -1}, {1, NAN}, {1, INFINITY}}) {
    EXPECT_THAT([&] { TensorPartContainer(tensors, bad, 4); },
                fails_saying<std::invalid_argument>("fractions"));
  }
  TensorPartContainer container(tensors, Fractions{1}, 4);
  EXPECT_THAT([&] { container.put_result(0, 1, at::zeros({4})); },
              fails_saying<std::invalid_argument>("its next is 0, not 1"));
  EXPECT_THAT([&] { container.put_result(0, 0, at::zeros({1})); },
              fails_saying<std::invalid_argument>("has 1 values, and its part 4"));
}

}  // namespace
}  // namespace braid::test
