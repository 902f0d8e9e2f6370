#include "parallel/comm/flight_recorder.h"

#include <ATen/ops/ones.h>
#include <gtest/gtest.h>

#include <future>
#include <thread>

#include "tests/support/process.h"
#include "tests/support/queued_device.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

constexpr OpSequence kDataSequence{Axis::data};

TEST(FlightRecorder, NumbersEachGroupsOperationsAndEachDirectionsMessages) {
  run_threads({.pipeline = 2, .data = 2}, [](const Mesh& mesh) {
    const FlightSnapshot before = mesh.flight_recorder().snapshot();
    const at::Tensor tensor = at::ones({2});
    for (int i = 0; i < 3; ++i) mesh.data().all_reduce(tensor).wait();
    const bool sends = mesh.pipeline().rank() == 0;
    const auto direction = sends ? Transfer::Direction::send : Transfer::Direction::receive;
    mesh.pipeline().exchange({{direction, sends ? 1 : 0, tensor}}).wait();

    const FlightSnapshot after = mesh.flight_recorder().snapshot();
    EXPECT_EQ(after.entered.at(kDataSequence) - before.entered.at(kDataSequence), 3);
    const OpSequence message{Axis::pipeline, sends ? OpSequence::Way::to : OpSequence::Way::from,
                             mesh.rank() ^ 2};
    EXPECT_EQ(after.entered.at(message) - before.entered.at(message), 1);
    EXPECT_TRUE(after.waits.empty());
  });
}

TEST(FlightRecorder, IsWhereTheDeviceIsHoweverFarTheHostHasRunAhead) {
  QueuedDevice device;
  FlightRecorder& recorder = device.flight_recorder();
  for (const int step : {1, 2}) device.queue_step(step, kDataSequence);
  EXPECT_FALSE(recorder.has_moved(1));
  EXPECT_EQ(recorder.snapshot().step, 0);

  device.run(2);
  EXPECT_TRUE(recorder.has_moved(1));
  EXPECT_FALSE(recorder.has_moved(1));
  EXPECT_EQ(recorder.snapshot().doing, "in a forward pass");
  EXPECT_TRUE(recorder.snapshot().entered.empty());

  device.run(1);
  EXPECT_EQ(recorder.snapshot().entered.at(kDataSequence), 1);
  EXPECT_EQ(recorder.snapshot().waits.at(0).operation, "all_reduce");

  device.run(1);
  EXPECT_EQ(recorder.snapshot().step, 2);
  EXPECT_TRUE(recorder.snapshot().waits.empty());
}

TEST(FlightRecorder, ABackgroundTaskMovesWhileItsThreadRunsAndStallsWhileItIsBlocked) {
  FlightRecorder recorder;
  std::promise<void> release;
  std::atomic<bool> is_busy = true;
  const std::jthread writer([&] {
    const FlightRecorder::Task task(recorder, "writing");
    while (is_busy) std::this_thread::yield();
    release.get_future().wait();
  });
  for (int look = 0; look < 5; ++look)
    EXPECT_TRUE(eventually([&] { return recorder.has_moved(1); }));
  is_busy = false;
  EXPECT_TRUE(eventually([&] {
    recorder.has_moved(1);
    return recorder.snapshot().task_stall_seconds >= 5;
  }));
  EXPECT_EQ(recorder.snapshot().stalled_task, "writing");
  release.set_value();
}

TEST(FlightRecorder, ATaskThatFollowsADevicesStepMovesOnceTheDeviceIsIdle) {
  QueuedDevice device;
  FlightRecorder& recorder = device.flight_recorder();
  device.queue_step(1, kDataSequence);
  const FlightRecorder::Task task(recorder, "writing");
  device.run(3);
  recorder.has_moved(1);
  EXPECT_FALSE(recorder.has_moved(1));
  device.run(1);
  recorder.has_moved(1);
  EXPECT_TRUE(recorder.has_moved(1));
  EXPECT_EQ(recorder.snapshot().doing, "writing");
  EXPECT_TRUE(recorder.snapshot().waits.empty());
}

TEST(FlightRecorder, SpinningIsNoProgressInAStepOrInAWait) {
  FlightRecorder recorder;
  const auto moves_by_spinning = [&] {
    recorder.has_moved(1);
    return recorder.has_moved(1);  // this thread runs between the two polls
  };
  EXPECT_FALSE(moves_by_spinning());
  const FlightRecorder::Task task(recorder, "loading");
  EXPECT_TRUE(moves_by_spinning());
  recorder.begin_wait(recorder.enter("barrier", {&kDataSequence, 1}));
  EXPECT_FALSE(moves_by_spinning());
}

}  // namespace
}  // namespace braid::test
