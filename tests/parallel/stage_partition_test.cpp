#include "parallel/pipeline/stage_partition.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "runtime/model/specs.h"

namespace braid::test {
namespace {

using Cuts = std::vector<int64_t>;

std::vector<LayerSpec> llama_layers(int64_t blocks, int64_t vocabulary) {
  return layer_specs({{.layers = blocks, .hidden = 2048, .heads = 16, .vocab = vocabulary}, 1024},
                     {});
}

void expect_sound(const Cuts& cuts, const Pipeline& pipeline, int64_t layers) {
  ASSERT_EQ(std::ssize(cuts), pipeline.virtual_stages() + 1);
  EXPECT_TRUE(std::ranges::is_sorted(cuts));
  EXPECT_EQ(cuts.front(), 0);
  EXPECT_EQ(cuts.back(), layers);
  EXPECT_GT(cuts[1], 0) << "the first part lacks the embedding";
  EXPECT_LT(cuts[pipeline.virtual_stages() - 1], layers) << "the last part lacks the head";
}

Cuts layers_by_stage(const Cuts& cuts, const Pipeline& pipeline) {
  Cuts counts(pipeline.stages);
  for (int part = 0; part < pipeline.virtual_stages(); ++part)
    counts[part % pipeline.stages] += cuts[part + 1] - cuts[part];
  return counts;
}

TEST(Stages, HoldEveryLayerOnceAndInOrderAndAsManyWhateverTheChunks) {
  for (int64_t blocks = 1; blocks <= 12; ++blocks) {
    const std::vector<LayerSpec> layers = llama_layers(blocks, 1000);
    for (const auto rule : {StagePartition::balanced, StagePartition::uniform}) {
      for (int stages = 2; stages <= blocks + (rule == StagePartition::balanced ? 2 : 1);
           ++stages) {
        const Pipeline plain{.stages = stages};
        const Cuts by_stage = layers_by_stage(partition_layers(layers, plain, rule), plain);
        EXPECT_GT(std::ranges::min(by_stage), 0);
        for (int chunks = 1; chunks <= 4; ++chunks) {
          const Pipeline pipeline{.stages = stages, .chunks = chunks};
          const Cuts cuts = partition_layers(layers, pipeline, rule);
          expect_sound(cuts, pipeline, blocks + 2);
          EXPECT_EQ(layers_by_stage(cuts, pipeline), by_stage);
        }
      }
    }
  }
}

TEST(Stages, AHeavyHeadTakesThePlaceOfBlocks) {
  // This head costs as much as 4.8 blocks.
  const std::vector<LayerSpec> layers = llama_layers(19, 128256);
  EXPECT_EQ(partition_layers(layers, {.stages = 4}, StagePartition::balanced),
            (Cuts{0, 7, 13, 19, 21}));
  EXPECT_EQ(partition_layers(layers, {.stages = 4}, StagePartition::uniform),
            (Cuts{0, 6, 11, 16, 21}));
  EXPECT_EQ(partition_layers(layers, {.stages = 4, .chunks = 2}, StagePartition::balanced),
            (Cuts{0, 4, 7, 10, 11, 14, 17, 20, 21}));
}

TEST(Stages, TakeTheBlockCountsThatTheyAreGiven) {
  const std::vector<LayerSpec> layers = llama_layers(30, 1000);
  const Pipeline pipeline{.stages = 2, .chunks = 2};
  EXPECT_EQ(partition_layers(layers, pipeline, BlockCounts{9, 0, 21, 0}),
            (Cuts{0, 10, 10, 31, 32}));
  EXPECT_THROW(partition_layers(layers, pipeline, BlockCounts{7, 7, 7, 7}), std::invalid_argument);
  EXPECT_THROW(partition_layers(layers, pipeline, BlockCounts{15, 15}), std::invalid_argument);
}

}  // namespace
}  // namespace braid::test
