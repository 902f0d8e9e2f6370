#pragma once

#include <cstdint>

namespace braid {

// The count is kept on the device, since reading the host's copy would cross the bus.
__global__ void count_one(int64_t* count, volatile int64_t* on_host) { *on_host = ++*count; }

}  // namespace braid
