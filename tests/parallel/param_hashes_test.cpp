#include "parallel/data/param_hashes.h"

#include <ATen/ATen.h>

#include "parallel/comm/gather.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

using ParamHashes = OnEachTransport;
INSTANTIATE_TEST_SUITE_P(Each, ParamHashes, all_transports(), transport_name);

TEST_P(ParamHashes, AnswerAsMegatronsDo) {
  run_ranks(GetParam(), {.data = 3}, [](const Mesh& mesh) {
    const at::Tensor weight = at::ones({100, 100}, mesh.device());
    const auto check = [&](bool cross_check) {
      return check_param_hashes_across_dp_replicas({weight}, mesh, cross_check);
    };
    EXPECT_TRUE(check(false));
    EXPECT_TRUE(check(true));

    if (mesh.rank() == 0) weight.zero_();
    EXPECT_EQ(check(false), mesh.rank() == 0);
    EXPECT_FALSE(check(true));

    weight.fill_(1);
    if (mesh.rank() == 2) weight.view(at::kInt)[99][99].bitwise_xor_(1);
    EXPECT_EQ(check(false), mesh.rank() != 2);
    EXPECT_FALSE(check(true));
  });
}

TEST(ParamHashesOfReplicas, GoByValuesAndPositionsWithinTheDataGroup) {
  run_threads({.tensor = 2, .data = 2}, [](const Mesh& mesh) {
    const bool second = mesh.data().rank() == 1;
    const auto agree = [&](const std::vector<at::Tensor>& parameters) {
      return check_param_hashes_across_dp_replicas(parameters, mesh, true);
    };
    const at::Tensor own = at::arange(15.0).view({3, 5}).add(mesh.tensor().rank()).requires_grad_();
    EXPECT_TRUE(agree({own, at::empty({0})}));
    EXPECT_TRUE(agree({second ? own.to(at::kBFloat16) : own.t().contiguous().t()}));
    EXPECT_TRUE(agree({}));
    EXPECT_FALSE(agree({own, second ? own.flip(0) : own}));
  });
}

using Gather = OnEachTransport;
INSTANTIATE_TEST_SUITE_P(Each, Gather, all_transports(), transport_name);

TEST_P(Gather, CarriesTextsOfAnyLength) {
  run_ranks(GetParam(), {.data = 3}, [](const Mesh& mesh) {
    std::string longer_than_a_round(6 << 20, '\0');
    for (size_t i = 0; i < longer_than_a_round.size(); i += 1001)
      longer_than_a_round[i] = static_cast<char>(i);
    const std::vector<std::string> texts{"short", longer_than_a_round, ""};
    const std::vector<std::string> all =
        gather_text(mesh.world(), mesh.device(), texts[mesh.rank()]);
    EXPECT_TRUE(mesh.rank() == 0 ? all == texts : all.empty());
    EXPECT_EQ(broadcast_text(mesh.world(), mesh.device(), texts[mesh.rank()]), "short");
  });
}

TEST(Topology, KnowsEachGroupsFirstRankWithoutListingIt) {
  for (const Topology topology : {Topology{2, 3, 4}, Topology{1, 2, 1}, Topology{3, 1, 2}}) {
    for (const Axis axis :
         {Axis::world, Axis::tensor, Axis::data, Axis::pipeline, Axis::embedding}) {
      for (int rank = 0; rank < topology.world(); ++rank) {
        EXPECT_EQ(topology.first_in_group(axis, rank), topology.group(axis, rank).ranks.front());
      }
    }
  }
}

}  // namespace
}  // namespace braid::test
