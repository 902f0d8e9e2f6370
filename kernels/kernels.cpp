#include "kernels/kernels.h"

#include "kernels/cpu/processor.h"
#include "kernels/operands.h"

namespace braid {

Kernels Kernels::fused_on(c10::Device device) {
  return Kernels(device.is_cuda() ? fused::launch_on_gpu : fused::launch_on_cpu);
}

bool Kernels::has_cpu_tiles() const { return launcher_ == fused::launch_on_cpu && cpu::has_avx2(); }

void launch(Kernels kernels, const fused::Kernel& kernel, Grid grid,
            std::initializer_list<at::Tensor> operands) {
  const at::Tensor& first = *operands.begin();
  const at::ScalarType dtype = first.scalar_type();
  require(dtype == at::kFloat || dtype == at::kBFloat16, "no fused kernel takes ", dtype);
  bool wide = grid.group % fused::kWidePack == 0;
  for (const at::Tensor& operand : operands) {
    if (!operand.defined()) continue;
    require(operand.scalar_type() == dtype && operand.device() == first.device(),
            "a fused kernel's operands must share one dtype and one device");
    wide = wide && reinterpret_cast<uintptr_t>(operand.data_ptr()) % fused::kPackAlignment == 0;
  }
  if (grid.rows == 0) return;
  kernels.launcher()({kernel, grid.rows, grid.width, grid.depth, dtype == at::kBFloat16, wide});
}

}  // namespace braid
