// Linked into a copy of `braid`, where it plants the fault that $PLANTED_FAULT names. The linker's
// --wrap sends Braid's own calls of these two functions here.
#include <ATen/ops/zeros.h>

#include "kernels/fused/launch.h"
#include "parallel/comm/c10d_transport.h"
#include "utils/host.h"

namespace braid::test {

using Works = std::vector<c10::intrusive_ptr<c10d::Work>>;

void real_launch(const fused::Launch& launch) __asm__("__real_" LAUNCH_ON_GPU);
void faulty_launch(const fused::Launch& launch) __asm__("__wrap_" LAUNCH_ON_GPU);
std::function<void()> real_waiter(Works works) __asm__("__real_" WAITER);
std::function<void()> faulty_waiter(Works works) __asm__("__wrap_" WAITER);

namespace {

bool is_planted(const char* fault) { return environment_variable("PLANTED_FAULT") == fault; }

}  // namespace

void faulty_launch(const fused::Launch& launch) {
  const bool is_norm = std::holds_alternative<fused::NormForward>(launch.kernel);
  fused::Launch changed = launch;
  if (is_norm && is_planted("overrun")) ++changed.rows;
  if (is_norm && is_planted("host-read")) at::zeros({}, at::kCUDA).item<float>();
  real_launch(changed);
}

// The compute stream no longer waits for a reduce-scatter of the gradients.
std::function<void()> faulty_waiter(Works works) {
  if (works.front()->retrieveOpType() == c10d::OpType::_REDUCE_SCATTER_BASE &&
      is_planted("missing-wait"))
    return [held = std::move(works)] {};
  return real_waiter(std::move(works));
}

}  // namespace braid::test
