#include "runtime/monitor/step_meter.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <utility>

#include "utils/device_info.h"
#include "utils/gpu.h"

namespace braid {
namespace {

enum StepColumn : uint8_t { kLoss, kGradientNorm, kApplied, kVotes, kLabels, kParamNorm, kZLoss };

// Over islands: the token-weighted loss, and the largest gradient norm.
void read_rows(const at::Tensor& rows, StepRecord& record) {
  const auto islands = rows.accessor<double, 2>();
  const bool are_apart = islands.size(0) > 1;
  double labels = 0;
  for (int i = 0; i < islands.size(0); ++i) labels += islands[i][kLabels];
  for (int i = 0; i < islands.size(0); ++i) {
    const auto row = islands[i];
    const double share = labels > 0 ? row[kLabels] / labels : 1;
    record.loss += row[kLoss] * share;
    if (islands.size(1) > kZLoss) record.z_loss = record.z_loss.value_or(0) + row[kZLoss] * share;
    if (std::isnan(row[kGradientNorm]) || row[kGradientNorm] > record.grad_norm)
      record.grad_norm = row[kGradientNorm];
    record.applied &= row[kApplied] != 0;
    record.votes += row[kVotes];
    if (are_apart) record.island_losses.push_back(row[kLabels] > 0 ? row[kLoss] : NAN);
    if (are_apart && row[kApplied] == 0) record.skipped_in.push_back(i);
  }
  if (islands.size(1) > kParamNorm) record.param_norm = islands[0][kParamNorm];
}

// `loads` is [islands, layers, experts + 1]. Balance losses are weighted by each island's `labels`.
ExpertRecord read_experts(int64_t step, const at::Tensor& loads, const at::Tensor& labels) {
  const at::Tensor sums = loads.slice(2, 0, -1).sum(0).to(at::kLong).contiguous();
  const int64_t experts = sums.size(1);
  std::vector<std::vector<int64_t>> tokens(sums.size(0));
  const int64_t* row = sums.const_data_ptr<int64_t>();
  for (std::vector<int64_t>& layer : tokens) {
    layer.assign(row, row + experts);
    row += experts;
  }
  const at::Tensor shares = labels.div(labels.sum().clamp_min(1));
  return {step, std::move(tokens), loads.select(2, -1).mean(1).mul(shares).sum().item<double>()};
}

}  // namespace

StepMeter::StepMeter(at::Device device, SampleWork work, const Loss* loss)
    : device_(device), work_(work), loss_(loss) {
  if (device.is_cuda()) peak_flops_ = peak_flops(gpu_properties(device.index()).name);
  restart_clock();
}

void StepMeter::restart_clock() { last_end_ = std::make_shared<DeviceEvent>(device_); }

void StepMeter::add(const StepRecord& known, const StepTensors& numbers,
                    const Communicator& islands) {
  fetch_newest();
  const StepOutcome& outcome = numbers.outcome;
  std::vector<at::Tensor> scalars{outcome.loss, outcome.gradient_norm,
                                  outcome.applied.to(at::kDouble), outcome.votes,
                                  numbers.labels.to(at::kDouble)};
  if (numbers.param_norm.defined()) scalars.push_back(numbers.param_norm);
  if (numbers.z_loss.defined()) scalars.push_back(numbers.z_loss);
  const at::Tensor& load = numbers.expert_load;
  at::Tensor row = at::stack(scalars);
  const at::Tensor& statistics = numbers.statistics;
  if (statistics.defined()) row = at::cat({row, statistics});
  if (load.defined()) row = at::cat({row, load.flatten()});
  const at::Tensor rows = row.repeat({islands.size(), 1});
  queued_.push_back({.known = known,
                     .rows = rows,
                     .scalars = std::ssize(scalars),
                     .statistics = statistics.defined() ? statistics.numel() : 0,
                     .expert_layers = load.defined() ? load.size(0) : 0,
                     .arrival = islands.all_gather(rows, rows[islands.rank()]),
                     .start = last_end_});
  if (islands.size() == 1) fetch_newest();
  restart_clock();
  queued_.back().end = last_end_;
}

void StepMeter::fetch_newest() {
  if (queued_.empty() || queued_.back().on_host) return;
  Queued& step = queued_.back();
  step.arrival.wait();
  step.rows = at::empty(step.rows.sizes(), at::dtype(at::kDouble).pinned_memory(device_.is_cuda()))
                  .copy_(step.rows, /*non_blocking=*/true);
  step.on_host.emplace(device_);
}

std::optional<StepRecord> StepMeter::take(bool drain) {
  if (drain) fetch_newest();
  const auto fetched =
      std::ranges::count_if(queued_, [](const Queued& step) { return step.on_host.has_value(); });
  if (fetched <= (device_.is_cuda() && !drain ? 1 : 0)) return {};
  const Queued oldest = std::move(queued_.front());
  queued_.pop_front();
  if (oldest.on_host) oldest.on_host->wait();
  const double seconds = oldest.end->seconds_since(*oldest.start);
  StepRecord record = oldest.known;
  read_rows(oldest.rows.narrow(1, 0, oldest.scalars), record);
  if (oldest.statistics > 0) {
    const at::Tensor sums = oldest.rows.narrow(1, oldest.scalars, oldest.statistics).sum(0);
    record.metrics =
        loss_->summarize({sums.const_data_ptr<double>(), static_cast<size_t>(sums.numel())})
            .metrics;
  }
  if (oldest.expert_layers > 0) {
    const at::Tensor loads = oldest.rows.slice(1, oldest.scalars + oldest.statistics)
                                 .unflatten(1, {oldest.expert_layers, -1});
    record.experts = read_experts(record.step, loads, oldest.rows.select(1, kLabels));
  }
  record.seconds = seconds;
  record.tokens_per_s = static_cast<double>(record.tokens) / seconds;
  const double samples_per_s = record.tokens_per_s / static_cast<double>(work_.tokens);
  if (peak_flops_) record.mfu = work_.flops_per_gpu * samples_per_s / *peak_flops_;
  if (device_.is_cuda()) record.peak_gib = in_gib(gpu_peak_bytes(device_.index()));
  return record;
}

}  // namespace braid
