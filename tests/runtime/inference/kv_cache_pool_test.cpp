#include "runtime/inference/kv_cache_pool.h"

#include <gtest/gtest.h>

#include <random>

namespace braid::test {
namespace {

TEST(KvCachePool, ReusesASlotOnlyOnceNoCopyOfItIsLeft) {
  KvCachePool pool(2, 4, at::kFloat);
  const void* const slab = pool.allocate(100).data_ptr();
  std::mt19937 random(1);
  std::map<int, at::Tensor> live;
  int reused = 0;
  for (int mark = 0; mark < 200; ++mark) {
    const at::Tensor slot = pool.allocate(1 + static_cast<int64_t>(random() % 30));
    reused += slot.storage().data() == slab ? 1 : 0;
    live[mark] = slot.fill_(mark);
    std::erase_if(live, [&](const auto&) { return random() % 3 == 0; });
    for (const auto& [its_mark, other] : live) ASSERT_TRUE(other.eq(its_mark).all().item<bool>());
  }
  EXPECT_GT(reused, 100);
}

}  // namespace
}  // namespace braid::test
