#include "runtime/inference/kv_cache_pool.h"

#include <gtest/gtest.h>

#include <random>

namespace braid::test {
namespace {

TEST(KvCachePool, ReusesASlotOnlyOnceNoCopyOfItIsLeft) {
  KvCachePool pool(2, 4, at::kFloat, /*slab_bytes=*/3200);
  const at::Tensor first = pool.allocate(1);
  const void* const slab = first.data_ptr();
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

// Or a server that has run out of memory would get none back by failing requests.
TEST(KvCachePool, FreesASlabWithItsLastSlot) {
  KvCachePool pool(2, 4, at::kFloat, /*slab_bytes=*/3200);
  std::vector slots{pool.allocate(60), pool.allocate(40)};
  ASSERT_TRUE(slots[0].is_alias_of(slots[1]));
  const auto slab = slots[0].storage().getWeakStorageImpl();
  slots.erase(slots.begin());
  EXPECT_FALSE(slab.expired());
  slots.clear();
  EXPECT_TRUE(slab.expired());
}

}  // namespace
}  // namespace braid::test
