#include <ATen/ATen.h>

#include <atomic>

#include "tests/support/errors.h"
#include "tests/support/ranks.h"

// The layout tests lean on this transport's strictness, so each thing that it should catch is
// tried.
namespace braid::test {
namespace {

void expect_caught(const char* word, const RankBody& body) {
  EXPECT_THAT([&] { run_threads({.data = 2}, body); }, fails_saying<std::runtime_error>(word));
}

TEST(ThreadFabric, SendsAreNotBuffered) {
  expect_caught("deadlock", [](const Mesh& mesh) {
    for (const auto direction : {Transfer::Direction::send, Transfer::Direction::receive}) {
      mesh.data().exchange({{direction, 1 - mesh.rank(), at::ones({2})}}).wait();
    }
  });
}

TEST(ThreadFabric, GroupsShareOneOrder) {
  expect_caught("deadlock", [](const Mesh& mesh) {
    Pending first = (mesh.rank() == 0 ? mesh.world() : mesh.data()).all_reduce(at::ones({2}));
    (mesh.rank() == 0 ? mesh.data() : mesh.world()).all_reduce(at::ones({2})).wait();
    first.wait();
  });
}

TEST(ThreadFabric, ARankThatLeavesEarlyIsADeadlock) {
  expect_caught("rank 1 is in all-reduce", [](const Mesh& mesh) {
    if (mesh.rank() == 1) mesh.data().all_reduce(at::ones({2})).wait();
  });
}

TEST(ThreadFabric, CatchesMismatches) {
  expect_caught("mismatch", [](const Mesh& mesh) {
    mesh.data().all_reduce(at::ones({2 + mesh.rank()})).wait();
  });
  expect_caught("mismatch",
                [](const Mesh& mesh) { mesh.data().broadcast(at::ones({2}), mesh.rank()).wait(); });
  expect_caught("mismatch", [](const Mesh& mesh) {
    const auto direction =
        mesh.rank() == 0 ? Transfer::Direction::send : Transfer::Direction::receive;
    mesh.data().exchange({{direction, 1 - mesh.rank(), at::ones({2 + mesh.rank()})}}).wait();
  });
}

TEST(ThreadFabric, PeersMustConnectBothDirectionsAlike) {
  expect_caught("connect different ways", [](const Mesh& mesh) {
    const Transfer send{Transfer::Direction::send, 1 - mesh.rank(), at::ones({2})};
    const Transfer receive{Transfer::Direction::receive, 1 - mesh.rank(), at::ones({2})};
    if (mesh.rank() == 0) return mesh.data().exchange({send, receive}).wait();
    mesh.data().exchange({receive}).wait();
    mesh.data().exchange({send}).wait();
  });
}

TEST(ThreadFabric, CatchesMisuseOfAnOperationInFlight) {
  expect_caught("never waited",
                [](const Mesh& mesh) { (void)mesh.data().all_reduce(at::ones({2})); });
  // Rank 1 holds the reduction back until rank 0 has meddled.
  std::atomic<bool> meddled = false;
  expect_caught("changed a tensor in flight", [&](const Mesh& mesh) {
    const at::Tensor tensor = at::ones({2});
    if (mesh.rank() == 1) meddled.wait(false);
    Pending sum = mesh.data().all_reduce(tensor);
    if (mesh.rank() == 0) {
      EXPECT_TRUE(tensor.isnan().all().item<bool>());
      tensor.zero_();
      meddled = true;
      meddled.notify_all();
    }
    sum.wait();
  });
}

}  // namespace
}  // namespace braid::test
