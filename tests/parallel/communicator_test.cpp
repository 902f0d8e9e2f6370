#include <ATen/ATen.h>

#include <random>

#include "parallel/comm/partitioned_tensor.h"
#include "tests/support/agreement.h"
#include "tests/support/ranks.h"

// The contract of every transport. The job's 6 ranks give groups of 2, 3 and 6.
namespace braid::test {
namespace {

using Contract = OnEachTransport;
using Direction = Transfer::Direction;

// A seeded case, of which every rank knows all the inputs.
struct Trial {
  const Communicator& group;
  at::Tensor inputs;  // [ranks, ranks, length]: each rank has a row for each rank

  at::Tensor own_matrix() const { return inputs[group.rank()].clone(); }
  at::Tensor vectors() const { return inputs.select(1, 0); }  // [ranks, length]
  at::Tensor own_vector() const { return vectors()[group.rank()].clone(); }
};

// The values are small whole numbers, so that their sums are exact in every dtype and any order.
void for_trials(TransportKind transport, const std::function<void(const Trial&)>& check) {
  run_ranks(transport, {.tensor = 2, .data = 3}, [&](const Mesh& mesh) {
    std::mt19937 random(1);
    for (const Axis axis : {Axis::tensor, Axis::data, Axis::world, Axis::pipeline}) {
      const Communicator& group = mesh.group(axis);
      for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kDouble, at::kLong}) {
        for (const int64_t length : {int64_t{1}, static_cast<int64_t>(2 + random() % 999)}) {
          const at::Tensor values = noise({group.size(), group.size(), length}, random());
          check({group, values.mul(8).round().clamp(-20, 20).to(mesh.device(), dtype)});
        }
      }
    }
  });
}

TEST_P(Contract, AllReduceSumsInPlaceOrNot) {
  for_trials(GetParam(), [](const Trial& trial) {
    const at::Tensor input = trial.own_vector();
    const at::Tensor output = at::empty_like(input);
    trial.group.all_reduce(output, input).wait();
    EXPECT_TRUE(output.equal(trial.vectors().sum(0)));
    EXPECT_TRUE(input.equal(trial.own_vector()));
    trial.group.all_reduce(input).wait();
    EXPECT_TRUE(input.equal(output));
  });
}

TEST_P(Contract, AllMaxLeavesTheLargest) {
  for_trials(GetParam(), [](const Trial& trial) {
    const at::Tensor tensor = trial.own_vector();
    trial.group.all_max(tensor).wait();
    EXPECT_TRUE(tensor.equal(trial.vectors().amax(0)));
  });
}

TEST_P(Contract, AllReduceGivesEveryRankTheSameBits) {
  run_ranks(GetParam(), {.data = 5}, [](const Mesh& mesh) {
    const at::Tensor inputs = noise({5, 1000}, 1).to(mesh.device());
    const at::Tensor sum = inputs[mesh.rank()].clone();
    mesh.world().all_reduce(sum).wait();
    EXPECT_TRUE(agree(sum, inputs.to(at::kDouble).sum(0)));
    const at::Tensor all = at::empty_like(inputs);
    mesh.world().all_gather(all, sum).wait();
    EXPECT_TRUE(all.equal(sum.expand_as(all)));
  });
}

TEST_P(Contract, BroadcastWorksFromAnyRoot) {
  for_trials(GetParam(), [](const Trial& trial) {
    for (int root = 0; root < trial.group.size(); ++root) {
      const at::Tensor tensor = trial.own_vector();
      trial.group.broadcast(tensor, root).wait();
      EXPECT_TRUE(tensor.equal(trial.vectors()[root]));
    }
  });
}

TEST_P(Contract, ReduceWorksToAnyRootAndLeavesTheOthersAlone) {
  for_trials(GetParam(), [](const Trial& trial) {
    for (int root = 0; root < trial.group.size(); ++root) {
      const bool is_root = trial.group.rank() == root;
      const at::Tensor input = trial.own_vector();
      const at::Tensor output = at::zeros_like(input);
      trial.group.reduce(output, input, root).wait();
      EXPECT_TRUE(output.equal(is_root ? trial.vectors().sum(0) : at::zeros_like(input)));
      EXPECT_TRUE(input.equal(trial.own_vector()));
      trial.group.reduce(input, input, root).wait();
      EXPECT_TRUE(input.equal(is_root ? output : trial.own_vector()));
    }
  });
}

TEST_P(Contract, AllGatherStacksInPlaceOrNot) {
  for_trials(GetParam(), [](const Trial& trial) {
    const at::Tensor input = trial.own_vector();
    const at::Tensor output = at::zeros_like(trial.own_matrix());
    trial.group.all_gather(output, input).wait();
    EXPECT_TRUE(output.equal(trial.vectors()));
    EXPECT_TRUE(input.equal(trial.own_vector()));
    trial.group.all_gather(output, output.zero_()[trial.group.rank()].copy_(input)).wait();
    EXPECT_TRUE(output.equal(trial.vectors()));
  });
}

TEST_P(Contract, ReduceScatterGivesEachRankItsRowInPlaceOrNot) {
  for_trials(GetParam(), [](const Trial& trial) {
    const int rank = trial.group.rank();
    const at::Tensor input = trial.own_matrix();
    const at::Tensor output = at::empty_like(input[0]);
    trial.group.reduce_scatter(output, input).wait();
    EXPECT_TRUE(output.equal(trial.inputs.sum(0)[rank]));
    EXPECT_TRUE(input.equal(trial.own_matrix()));
    trial.group.reduce_scatter(input[rank], input).wait();
    const at::Tensor expected = trial.own_matrix();
    expected[rank] = output;
    EXPECT_TRUE(input.equal(expected));
  });
}

TEST_P(Contract, AllToAllTransposes) {
  for_trials(GetParam(), [](const Trial& trial) {
    const at::Tensor input = trial.own_matrix();
    const at::Tensor output = at::empty_like(input);
    trial.group.all_to_all(output, input).wait();
    EXPECT_TRUE(output.equal(trial.inputs.select(1, trial.group.rank())));
    EXPECT_TRUE(input.equal(trial.own_matrix()));
  });
}

TEST_P(Contract, ExchangeGoesRoundARingInOrder) {
  for_trials(GetParam(), [](const Trial& trial) {
    const int size = trial.group.size();
    if (size == 1) return;
    const int next = (trial.group.rank() + 1) % size;
    const int before = (trial.group.rank() + size - 1) % size;
    const at::Tensor sent = trial.own_matrix();
    const at::Tensor received = at::empty_like(sent);
    trial.group
        .exchange({{Direction::send, next, sent[0]},
                   {Direction::send, next, sent.slice(0, 1)},
                   {Direction::receive, before, received[0]},
                   {Direction::receive, before, received.slice(0, 1)}})
        .wait();
    EXPECT_TRUE(received.equal(trial.inputs[before]));
  });
}

TEST_P(Contract, AnExchangeNeedsOnlyItsPeers) {
  run_ranks(GetParam(), {.pipeline = 3}, [](const Mesh& mesh) {
    const at::Tensor tensor = at::full({4}, mesh.rank() + 1.0, mesh.device());
    if (mesh.rank() == 0) mesh.pipeline().exchange({{Direction::send, 2, tensor}}).wait();
    if (mesh.rank() == 2) mesh.pipeline().exchange({{Direction::receive, 0, tensor}}).wait();
    EXPECT_EQ(tensor.mean().item<float>(), mesh.rank() == 1 ? 2 : 1);
  });
}

TEST_P(Contract, OperationsInFlightKeepTheirInputsAndMayBeWaitedForInAnyOrder) {
  run_ranks(GetParam(), {.data = 2}, [](const Mesh& mesh) {
    const at::Tensor inputs = noise({8, 2, 1 << 16}, 1).to(mesh.device());
    const at::Tensor outputs = at::empty_like(inputs);
    std::vector<Pending> pending;
    for (int i = 0; i < 8; ++i) {
      pending.push_back(mesh.data().all_gather(outputs[i], inputs[i][mesh.rank()].clone()));
      at::empty_like(inputs[i][0]).fill_(-1);  // takes the input's memory, if that was let go
    }
    for (int i = 7; i >= 0; --i) pending[i].wait();
    EXPECT_TRUE(outputs.equal(inputs));
  });
}

TEST_P(Contract, AnOperationComesAfterTheWorkQueuedBeforeIt) {
  run_ranks(GetParam(), {.data = 2}, [](const Mesh& mesh) {
    const at::Tensor tensor = at::zeros({100000}, mesh.device());
    for (int i = 0; i < 100; ++i) tensor.add_(1);
    mesh.data().reduce(tensor, tensor, 0).wait();
    EXPECT_TRUE(tensor.eq(mesh.rank() == 0 ? 200 : 100).all().item<bool>());
  });
}

TEST_P(Contract, StridedOrIllFittingTensorsAreRefused) {
  run_ranks(GetParam(), {.data = 2}, [](const Mesh& mesh) {
    const Communicator& group = mesh.data();
    const auto plain = [&](int64_t length) { return noise({length}, 1).to(mesh.device()); };
    const auto refuses = [](const std::function<Pending()>& call) {
      EXPECT_THROW(call().wait(), std::invalid_argument);
    };
    for (const at::Tensor& strided :
         {plain(4).view({2, 2}).t(), plain(8).slice(0, 0, 8, 2), plain(2).expand({2, 2})}) {
      refuses([&] { return group.all_reduce(strided); });
      refuses([&] { return group.all_reduce(plain(4), strided); });
      refuses([&] { return group.broadcast(strided, 0); });
      refuses([&] { return group.reduce(strided, strided, 0); });
      refuses([&] { return group.all_gather(plain(8), strided); });
      refuses([&] { return group.all_gather(strided, plain(2)); });
      refuses([&] { return group.reduce_scatter(plain(2), strided); });
      refuses([&] { return group.reduce_scatter(strided, plain(8)); });
      refuses([&] { return group.all_to_all(plain(4), strided); });
      refuses([&] { return group.all_to_all(strided, plain(4)); });
      refuses([&] { return group.exchange({{Direction::send, 1 - mesh.rank(), strided}}); });
    }
    const at::Tensor whole = plain(4).view({2, 2});
    refuses([&] { return group.all_gather(whole, whole[1 - mesh.rank()]); });
    refuses([&] { return group.all_gather(whole, plain(3)); });
    refuses([&] { return group.all_gather(whole, plain(2).to(at::kDouble)); });
    refuses([&] { return group.all_to_all(whole, whole); });
    refuses([&] { return group.broadcast(whole, 2); });
    refuses([&] { return group.exchange({{Direction::send, mesh.rank(), whole}}); });
  });
}

TEST_P(Contract, PartitionedTensorComesBackWhole) {
  run_ranks(GetParam(), {.tensor = 4}, [](const Mesh& mesh) {
    GlobalMemoryBuffer scratch(mesh.device());
    for (const int64_t rows : {16, 28, 7, 1}) {  // even, even, uneven, and with an empty part
      const at::Tensor whole = noise({rows, 3}, 1).to(mesh.device());
      const PartitionedTensor part(whole, mesh.tensor());
      EXPECT_EQ(part.local_data().dim(), 1);
      EXPECT_EQ(part.local_data().numel(), (rows * 3 + 3 - mesh.rank()) / 4);
      EXPECT_FALSE(part.local_data().is_alias_of(whole));
      EXPECT_TRUE(part.full(scratch).equal(whole));
      const auto rebuilt =
          PartitionedTensor::from_meta(part.to_meta(), part.local_data(), mesh.tensor());
      EXPECT_TRUE(rebuilt.full(scratch).equal(whole));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Each, Contract, all_transports(), transport_name);

TEST(PartitionedTensor, MetaIsDeepSpeedsAndFitsOnlyItsOwnRank) {
  run_threads({.tensor = 4}, [](const Mesh& mesh) {
    const PartitionedTensor part(noise({28, 3}, 1).requires_grad_(), mesh.tensor());
    EXPECT_FALSE(part.local_data().requires_grad());
    const at::Tensor meta = part.to_meta();
    EXPECT_TRUE(meta.equal(at::tensor({2, 28, 3, 4, mesh.rank(), 0, 21, 42, 63, 84}, at::kLong)));
    EXPECT_THROW(PartitionedTensor::from_meta(meta, part.local_data(), mesh.data()),
                 std::invalid_argument);
    meta[4] = (mesh.rank() + 1) % 4;
    EXPECT_THROW(PartitionedTensor::from_meta(meta, part.local_data(), mesh.tensor()),
                 std::invalid_argument);
  });
}

}  // namespace
}  // namespace braid::test
