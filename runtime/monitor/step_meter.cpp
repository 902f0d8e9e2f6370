#include "runtime/monitor/step_meter.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <array>
#include <utility>

#include "utils/gpu.h"

namespace braid {

std::optional<double> peak_flops(std::string_view gpu_name) {
  // The first match counts.
  constexpr std::array<std::pair<std::string_view, double>, 11> kTeraflops{{{"GB200", 2500},
                                                                            {"B200", 2250},
                                                                            {"H200 NVL", 835},
                                                                            {"H200", 989},
                                                                            {"H100 NVL", 835},
                                                                            {"H100 PCIe", 756},
                                                                            {"H100", 989},
                                                                            {"A100-", 312},
                                                                            {"A100 ", 312},
                                                                            {"L40S", 362},
                                                                            {"RTX 4090", 165}}};
  for (const auto& [model, teraflops] : kTeraflops) {
    if (gpu_name.find(model) != std::string_view::npos) return teraflops * 1e12;
  }
  return {};
}

StepMeter::StepMeter(at::Device device, StepWork work) : device_(device), work_(work) {
  if (device.is_cuda()) peak_flops_ = peak_flops(gpu_properties(device.index()).name);
  restart_clock();
}

void StepMeter::restart_clock() { last_end_ = std::make_shared<Instant>(device_); }

void StepMeter::add(const StepRecord& known, const StepOutcome& outcome,
                    const at::Tensor& param_norm) {
  std::vector<at::Tensor> scalars{outcome.loss, outcome.gradient_norm,
                                  outcome.applied.to(at::kDouble), outcome.votes};
  if (param_norm.defined()) scalars.push_back(param_norm);
  const at::Tensor numbers =
      at::empty({std::ssize(scalars)}, at::dtype(at::kDouble).pinned_memory(device_.is_cuda()));
  numbers.copy_(at::stack(scalars), /*non_blocking=*/true);
  const std::shared_ptr<const Instant> start = last_end_;
  restart_clock();
  queued_.push_back({known, numbers, start, last_end_});
}

std::optional<StepRecord> StepMeter::take(bool drain) {
  if (queued_.size() <= (device_.is_cuda() && !drain ? 1 : 0)) return {};
  const Queued oldest = std::move(queued_.front());
  queued_.pop_front();
  const double seconds = oldest.end->seconds_since(*oldest.start);
  const auto* const numbers = oldest.numbers.const_data_ptr<double>();
  StepRecord record = oldest.known;
  record.loss = numbers[0];
  record.grad_norm = numbers[1];
  record.applied = numbers[2] != 0;
  record.votes = numbers[3];
  if (oldest.numbers.numel() > 4) record.param_norm = numbers[4];
  record.seconds = seconds;
  record.tokens_per_s = static_cast<double>(work_.tokens) / seconds;
  if (peak_flops_) record.mfu = work_.flops_per_gpu / seconds / *peak_flops_;
  if (device_.is_cuda()) {
    record.peak_gib = static_cast<double>(gpu_peak_bytes(device_.index())) / (1 << 30);
  }
  return record;
}

}  // namespace braid
