#include "parallel/journal.h"

#include <ATen/ops/ones.h>
#include <gtest/gtest.h>

#include <future>
#include <thread>

#include "tests/support/process.h"
#include "tests/support/queued_device.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

constexpr Lane kDataLane{Axis::data};

TEST(Journal, NumbersEachGroupsOperationsAndEachDirectionsMessages) {
  run_threads({.pipeline = 2, .data = 2}, [](const Mesh& mesh) {
    const Whereabouts before = mesh.journal().whereabouts();
    const at::Tensor tensor = at::ones({2});
    for (int i = 0; i < 3; ++i) mesh.data().all_reduce(tensor).wait();
    const bool sends = mesh.pipeline().rank() == 0;
    const auto direction = sends ? Transfer::Direction::send : Transfer::Direction::receive;
    mesh.pipeline().exchange({{direction, sends ? 1 : 0, tensor}}).wait();

    const Whereabouts after = mesh.journal().whereabouts();
    EXPECT_EQ(after.entered.at(kDataLane) - before.entered.at(kDataLane), 3);
    const Lane message{Axis::pipeline, sends ? Lane::Way::to : Lane::Way::from, mesh.rank() ^ 2};
    EXPECT_EQ(after.entered.at(message) - before.entered.at(message), 1);
    EXPECT_TRUE(after.waits.empty());
  });
}

TEST(Journal, IsWhereTheDeviceIsHoweverFarTheHostHasRunAhead) {
  QueuedDevice device;
  Journal& journal = device.journal();
  for (const int step : {1, 2}) device.queue_step(step, kDataLane);
  EXPECT_FALSE(journal.has_moved(1));
  EXPECT_EQ(journal.whereabouts().step, 0);

  device.run(2);
  EXPECT_TRUE(journal.has_moved(1));
  EXPECT_FALSE(journal.has_moved(1));
  EXPECT_EQ(journal.whereabouts().doing, "in a forward pass");
  EXPECT_TRUE(journal.whereabouts().entered.empty());

  device.run(1);
  EXPECT_EQ(journal.whereabouts().entered.at(kDataLane), 1);
  EXPECT_EQ(journal.whereabouts().waits.at(0).operation, "all_reduce");

  device.run(1);
  EXPECT_EQ(journal.whereabouts().step, 2);
  EXPECT_TRUE(journal.whereabouts().waits.empty());
}

TEST(Journal, AnErrandMovesWhileItsThreadRunsAndStallsWhileItIsBlocked) {
  Journal journal;
  std::promise<void> release;
  std::atomic<bool> is_busy = true;
  const std::jthread writer([&] {
    const Journal::Task task(journal, "writing");
    while (is_busy) std::this_thread::yield();
    release.get_future().wait();
  });
  for (int look = 0; look < 5; ++look)
    EXPECT_TRUE(eventually([&] { return journal.has_moved(1); }));
  is_busy = false;
  EXPECT_TRUE(eventually([&] {
    journal.has_moved(1);
    return journal.whereabouts().errand_stall_seconds >= 5;
  }));
  EXPECT_EQ(journal.whereabouts().stalled_errand, "writing");
  release.set_value();
}

TEST(Journal, AnErrandThatFollowsADevicesStepMovesOnceTheDeviceIsIdle) {
  QueuedDevice device;
  Journal& journal = device.journal();
  device.queue_step(1, kDataLane);
  const Journal::Task task(journal, "writing");
  device.run(3);
  journal.has_moved(1);
  EXPECT_FALSE(journal.has_moved(1));
  device.run(1);
  journal.has_moved(1);
  EXPECT_TRUE(journal.has_moved(1));
  EXPECT_EQ(journal.whereabouts().doing, "writing");
  EXPECT_TRUE(journal.whereabouts().waits.empty());
}

TEST(Journal, SpinningIsNoProgressInAStepOrInAWait) {
  Journal journal;
  const auto moves_by_spinning = [&] {
    journal.has_moved(1);
    return journal.has_moved(1);  // this very thread runs between the two looks
  };
  EXPECT_FALSE(moves_by_spinning());
  const Journal::Task task(journal, "loading");
  EXPECT_TRUE(moves_by_spinning());
  journal.begin_wait(journal.enter("barrier", {&kDataLane, 1}));
  EXPECT_FALSE(moves_by_spinning());
}

}  // namespace
}  // namespace braid::test
