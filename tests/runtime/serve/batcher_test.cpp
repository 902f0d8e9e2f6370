// A program of its own, without LibTorch, so that all of it runs under ThreadSanitizer.
#include "runtime/serve/batcher.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/support/manual_clock.h"

namespace braid::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using Numbers = std::vector<int>;

struct Errand {
  int number;
  int steps = 1;
};
using Doubler = Batcher<Errand, int>;

// Doubles a number in its last step, and throws at a negative one.
void double_numbers(const std::vector<Doubler::Call*>& batch) {
  for (Doubler::Call* const call : batch) {
    if (call->request.number < 0) throw std::domain_error(std::to_string(call->request.number));
    if (--call->request.steps == 0) call->result = 2 * call->request.number;
  }
}

class Batching : public testing::Test {
 protected:
  void start(size_t batch_size, size_t queue_size = 1024) {
    batcher =
        std::make_unique<Doubler>(clock.limits(batch_size, queue_size), [this](const auto& batch) {
          Numbers& numbers = batches.emplace_back();
          numbers.reserve(batch.size());
          for (const Doubler::Call* const call : batch) numbers.push_back(call->request.number);
          if (during_batch) during_batch();
          double_numbers(batch);
        });
  }

  std::future<int> submit(Errand errand, const Caller& caller = {}) const {
    return std::move(batcher->submit({errand}, caller).front());
  }

  ManualClock clock;
  std::vector<Numbers> batches;  // read it only after the futures
  std::function<void()> during_batch;
  std::unique_ptr<Doubler> batcher;
};

TEST_F(Batching, ALoneRequestRunsWhenItHasWaitedLongEnough) {
  start(4);
  std::future<int> lone = submit({21});
  clock.advance(ManualClock::kMaxWait - 1us);
  clock.let_it_look();
  EXPECT_FALSE(is_ready(lone));
  clock.advance(1us);
  EXPECT_EQ(lone.get(), 42);
}

TEST_F(Batching, TheWaitIsThatOfTheOldest) {
  start(4);
  std::future<int> older = submit({1});
  clock.advance(ManualClock::kMaxWait - 1us);
  std::future<int> younger = submit({2});
  clock.advance(1us);
  EXPECT_EQ(older.get() + younger.get(), 6);
  EXPECT_THAT(batches, ElementsAre(Numbers{1, 2}));
}

TEST_F(Batching, FullBatchesRunAtOnceOldestFirstAndTheRestWaits) {
  start(4);
  std::vector<std::future<int>> futures(9);
  for (int i = 0; i < 9; ++i) futures[i] = submit({i});
  for (int i = 0; i < 8; ++i) EXPECT_EQ(futures[i].get(), 2 * i);
  clock.let_it_look();
  EXPECT_FALSE(is_ready(futures[8]));
  clock.advance(ManualClock::kMaxWait);
  EXPECT_EQ(futures[8].get(), 16);
  EXPECT_THAT(batches, ElementsAre(Numbers{0, 1, 2, 3}, Numbers{4, 5, 6, 7}, Numbers{8}));
  EXPECT_EQ(batcher->size(), 0U);
}

TEST_F(Batching, EachCallerGetsItsOwnResultOrItsOwnError) {
  start(4);
  std::vector<std::future<int>> futures = batcher->submit({{1}, {-2}, {3}, {-4}});
  batcher->submit({{5}, {6}, {7}, {8}}).back().wait();  // it goes on, and has let go of the errors
  const auto throws = [](const char* text) {
    return testing::ThrowsMessage<std::domain_error>(testing::StrEq(text));
  };
  EXPECT_EQ(futures[0].get(), 2);
  EXPECT_THAT([future = futures[1].share()] { future.get(); }, throws("-2"));
  EXPECT_EQ(futures[2].get(), 6);
  EXPECT_THAT([future = futures[3].share()] { future.get(); }, throws("-4"));
}

TEST_F(Batching, WhenMemoryIsShortTheNewestGivesItsUp) {
  using Holder = Batcher<std::shared_ptr<int>, int>;
  std::vector requests{std::make_shared<int>(1), std::make_shared<int>(2)};
  const std::array<std::weak_ptr<int>, 2> memory{requests[0], requests[1]};
  Holder holder(clock.limits(2, 0), [&](const std::vector<Holder::Call*>& batch) {
    if (!memory[0].expired() && !memory[1].expired()) throw std::bad_alloc();
    for (Holder::Call* const call : batch) call->result = *call->request;
  });
  std::vector<std::future<int>> futures = holder.submit(std::move(requests));
  EXPECT_EQ(futures[0].get(), 1);
}

TEST_F(Batching, ALongRequestKeepsItsPlaceWhileOthersComeAndGo) {
  start(2);
  batcher->submit({{1, 4}, {2}, {3, 2}}).front().wait();
  EXPECT_THAT(batches, ElementsAre(Numbers{1, 2}, Numbers{1, 3}, Numbers{1, 3}, Numbers{1}));
}

TEST_F(Batching, AFullQueueRefusesAllOfASubmissionAndHarmsNoOther) {
  std::promise<void> gate;
  during_batch = [opened = gate.get_future().share()] { opened.wait(); };
  start(2, 2);
  std::vector<std::future<int>> admitted = batcher->submit({{1}, {2}, {3}});
  EXPECT_THROW(batcher->submit({{4}, {5}}), QueueFull);
  std::future<int> last = submit({6});
  EXPECT_THROW(submit({7}), QueueFull);
  gate.set_value();
  EXPECT_EQ(last.get(), 12);
  EXPECT_THAT(batches, ElementsAre(Numbers{1, 2}, Numbers{3, 6}));
  EXPECT_EQ(batcher->submit({{1}, {2}, {3}, {4}}).back().get(), 8);
}

TEST_F(Batching, ACallerThatLeavesGivesUpItsPlaceAndOneThatStaysIsNotified) {
  start(1);
  std::stop_source leaving;
  std::future<int> endless = submit({1, INT32_MAX}, {leaving.get_token()});
  const auto notified = std::make_shared<std::promise<void>>();
  const std::future<int> next = submit({2}, {.notify = [notified] { notified->set_value(); }});
  leaving.request_stop();
  notified->get_future().wait();
  EXPECT_TRUE(is_ready(next));
  EXPECT_THROW(endless.get(), std::future_error);
}

TEST_F(Batching, DestructionLeavesNoCallerWaiting) {
  start(4);
  std::future<int> waiting = submit({1});
  batcher.reset();
  EXPECT_THROW(waiting.get(), std::future_error);
  EXPECT_THROW(start(0), std::invalid_argument);
}

// Returns how many of its requests were answered.
int call_at_random(Doubler& batcher, int seed) {
  std::mt19937 random(seed);
  int answered = 0;
  for (int i = 1; i <= 200; ++i) {
    const int number = (random() % 8 == 0 ? -1 : 1) * (1000 * seed + i);
    std::stop_source leaving;
    try {
      const Errand errand{number, static_cast<int>(1 + random() % 3)};
      std::future<int> future = std::move(batcher.submit({errand}, {leaving.get_token()}).front());
      if (random() % 8 == 0 && leaving.request_stop()) continue;
      EXPECT_EQ(future.get(), 2 * number);
      ++answered;
    } catch (const std::domain_error&) {
      EXPECT_LT(number, 0);
    } catch (const QueueFull&) {
      std::this_thread::sleep_for(50us);
    }
  }
  return answered;
}

TEST(Batcher, ManyThreadsThatFailLeaveAndOverflowItEachGetTheirOwn) {
  Doubler batcher({.batch_size = 4, .max_wait = 50us, .queue_size = 3}, double_numbers);
  std::vector<std::future<int>> callers(8);
  for (int i = 0; i < 8; ++i)
    callers[i] = std::async(std::launch::async, call_at_random, std::ref(batcher), i);
  int answered = 0;
  for (std::future<int>& caller : callers) answered += caller.get();
  EXPECT_GT(answered, 0);
}

}  // namespace
}  // namespace braid::test
