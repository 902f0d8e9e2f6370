#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace braid::cpu {

// A parallel for with dynamic scheduling, on LibTorch's threads: tasks 0 to count - 1 start in
// order. Each thread calls `begin` once, for its Worker. Subnormals are flushed to zero meanwhile.
using Worker = std::function<void(int64_t task)>;
void parallel_tasks(int64_t count, const std::function<Worker()>& begin);

int thread_count();

// A Worker's uninitialised floats, aligned to a cache line. Copies share them.
class Scratch {
 public:
  explicit Scratch(int64_t floats);

  float* data() const { return data_.get(); }

 private:
  std::shared_ptr<float> data_;
};

}  // namespace braid::cpu
