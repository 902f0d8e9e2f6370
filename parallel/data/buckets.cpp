#include "parallel/data/buckets.h"

namespace braid {

BucketLayout lay_out_buckets(const std::vector<BucketItem>& items, double least_elements,
                             int shards, int64_t alignment) {
  BucketLayout layout{std::vector<BucketLayout::Slot>(items.size()), {}};
  int64_t filled = 0;
  for (size_t i = items.size(); i-- > 0;) {
    const BucketItem& item = items[i];
    const auto fits_last_bucket = [&] {
      const Bucket& last = layout.buckets.back();
      const bool full = static_cast<double>(filled - last.range.begin) >= least_elements;
      return last.summed_over == item.summed_over && (!full || item.layer == items[i + 1].layer);
    };
    if (layout.buckets.empty() || !fits_last_bucket()) {
      filled = layout.elements();
      layout.buckets.push_back({{filled, filled}, item.summed_over});
    }
    layout.slots[i] = {filled, layout.buckets.size() - 1};
    filled += round_up(item.elements, alignment);
    layout.buckets.back().range.end = round_up(filled, alignment * shards);
  }
  return layout;
}

}  // namespace braid
