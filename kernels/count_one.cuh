#pragma once

#include <cstdint>

namespace braid {

// StreamCounter's kernel. It counts on the device, since reading `on_host` would cross the bus.
__global__ void count_one(int64_t* count, volatile int64_t* on_host) { *on_host = ++*count; }

}  // namespace braid
