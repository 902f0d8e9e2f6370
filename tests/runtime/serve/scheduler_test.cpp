#include "runtime/serve/scheduler.h"

#include <gmock/gmock.h>

namespace braid::test {
namespace {

using testing::ElementsAre;

TEST(Scheduler, PrefillsShortPromptsBesideTheOldestLongOne) {
  EXPECT_THAT(schedule_tokens({1024, 1024, 5, 1, 0}, 256), ElementsAre(251, 0, 5, 1, 0));
  EXPECT_THAT(schedule_tokens({200, 1024}, 256), ElementsAre(200, 56));
}

TEST(Scheduler, LeavesHalfToTheOldestHoweverManyShortOnesCome) {
  EXPECT_THAT(schedule_tokens({1024, 64, 64, 64, 1}, 256), ElementsAre(128, 64, 64, 0, 1));
}

}  // namespace
}  // namespace braid::test
