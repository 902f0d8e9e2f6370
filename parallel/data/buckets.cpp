#include "parallel/data/buckets.h"

namespace braid {
namespace {

std::vector<size_t> order_of(const std::vector<BucketItem>& items) {
  std::vector<size_t> order;
  for (const bool summed_over_tensor : {false, true}) {
    for (size_t i = items.size(); i-- > 0;) {
      if ((std::ranges::count(items[i].summed_over, Axis::tensor) > 0) == summed_over_tensor) {
        order.push_back(i);
      }
    }
  }
  return order;
}

}  // namespace

BucketLayout lay_out_buckets(const std::vector<BucketItem>& items, double least_elements,
                             int shards, int64_t alignment) {
  BucketLayout layout{std::vector<BucketLayout::Slot>(items.size()), {}};
  int64_t filled = 0;
  int last_layer = 0;
  for (const size_t i : order_of(items)) {
    const BucketItem& item = items[i];
    const auto fits_last_bucket = [&] {
      const Bucket& last = layout.buckets.back();
      const bool full = static_cast<double>(filled - last.range.begin) >= least_elements;
      return last.summed_over == item.summed_over && (!full || item.layer == last_layer);
    };
    if (layout.buckets.empty() || !fits_last_bucket()) {
      filled = layout.elements();
      layout.buckets.push_back({{filled, filled}, item.summed_over});
    }
    layout.slots[i] = {filled, layout.buckets.size() - 1};
    last_layer = item.layer;
    filled += round_up(item.elements, alignment);
    layout.buckets.back().range.end = round_up(filled, alignment * shards);
  }
  return layout;
}

}  // namespace braid
