#pragma once

#include "parallel/comm/gather.h"
#include "parallel/mesh.h"
#include "utils/hash.h"
#include "utils/integers.h"

namespace braid {

// Whether all tensor ranks have the same `ranges`. Uneven splits, which no built-in layer has, can
// shard replicated parameters differently. All must call; syncs with the device.
inline bool same_on_tensor_ranks(const Mesh& mesh, std::span<const Interval> ranges) {
  uint64_t digest = 0;
  for (const Interval range : ranges)
    digest = random_bits(random_bits(digest, range.begin), range.end);
  HostAllGather all = HostAllGather::of(mesh.tensor(), mesh.device(), digest);
  return std::ranges::count(all.read<uint64_t>(), digest) == mesh.tensor().size();
}

}  // namespace braid
