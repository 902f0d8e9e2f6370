#include "parallel/pipeline/executor.h"

#include <ATen/ops/ones_like.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>

#include "parallel/comm/partitioned_tensor.h"
#include "utils/autograd.h"
#include "utils/viewless.h"

namespace braid {
namespace {

class Executor {
 public:
  Executor(const Stage& stage, std::span<const Batch> batches)
      : stage_(stage),
        mesh_(stage.context().mesh),
        batches_(batches),
        in_flight_(batches.size()),
        loss_(at::zeros({}, at::device(mesh_.device()).dtype(at::kDouble))) {}

  const at::Tensor& loss() const { return loss_; }

  void forward(int64_t micro_batch) {
    MicroBatch& state = in_flight_[micro_batch];
    const at::Tensor output = stage_.forward(state.input, batches_[micro_batch]);
    if (mesh_.pipeline().share().is_last()) {
      loss_.add_(output.variable_data());
      state.output_gradient = at::ones_like(output);
    }
    // A layer may return its very input, whose data must outlive the output's.
    const at::Tensor handle = output.is_same(state.input) ? output.alias() : output;
    state.output = make_viewless_tensor(handle, /*requires_grad=*/true, /*keep_graph=*/true);
    if (!c10::GradMode::is_enabled()) state.input.reset();
  }

  void backward(int64_t micro_batch) {
    MicroBatch& state = in_flight_[micro_batch];
    if (state.output.requires_grad()) run_backward(state.output, state.output_gradient);
    at::Tensor gradient;
    if (state.input.defined()) {
      gradient = state.input.grad().defined() ? state.input.grad() : at::zeros_like(state.input);
    }
    state = {.input_gradient = gradient};
  }

  void exchange(std::span<const Action> actions) {
    std::vector<PartitionedTensor> payloads;
    std::vector<Transfer> transfers;
    for (const Action& action : actions) {
      payloads.push_back(payload(action));
      transfers.push_back(transfer(action, payloads.back().local_data()));
    }
    mesh_.pipeline().exchange(std::move(transfers)).wait();
    for (size_t i = 0; i < actions.size(); ++i) settle(actions[i], payloads[i]);
  }

 private:
  struct MicroBatch {
    at::Tensor input;
    at::Tensor output;
    at::Tensor output_gradient;
    at::Tensor input_gradient;
  };

  PartitionedTensor payload(const Action& action) const {
    const MicroBatch& state = in_flight_[action.micro_batch];
    if (action.kind == Action::Kind::send_activation) return {state.output, mesh_.tensor()};
    if (action.kind == Action::Kind::send_gradient) return {state.input_gradient, mesh_.tensor()};
    const Batch& batch = batches_[action.micro_batch];
    return PartitionedTensor::empty(
        action.kind == Action::Kind::receive_activation ? stage_.input_shape(batch)
                                                        : stage_.output_shape(batch),
        at::device(mesh_.device()).dtype(stage_.context().dtype), mesh_.tensor());
  }

  Transfer transfer(const Action& action, const at::Tensor& tensor) const {
    using enum Action::Kind;
    const bool sends = action.kind == send_activation || action.kind == send_gradient;
    const bool with_next = action.kind == send_activation || action.kind == receive_gradient;
    return {sends ? Transfer::Direction::send : Transfer::Direction::receive,
            mesh_.pipeline().rank() + (with_next ? 1 : -1), tensor};
  }

  // Frees what has been sent, and gathers what has arrived.
  void settle(const Action& action, const PartitionedTensor& arrived) {
    MicroBatch& state = in_flight_[action.micro_batch];
    GlobalMemoryBuffer& scratch = stage_.context().scratch;
    if (action.kind == Action::Kind::send_activation) {
      free_tensor_data(state.output);
    } else if (action.kind == Action::Kind::send_gradient) {
      state.input_gradient.reset();
    } else if (action.kind == Action::Kind::receive_activation) {
      state.input =
          arrived.full(scratch).variable_data().requires_grad_(c10::GradMode::is_enabled());
    } else {
      state.output_gradient = arrived.full(scratch);
    }
  }

  const Stage& stage_;
  const Mesh& mesh_;
  std::span<const Batch> batches_;
  std::vector<MicroBatch> in_flight_;
  at::Tensor loss_;
};

}  // namespace

at::Tensor run_schedule(const Schedule& schedule, const Stage& stage,
                        std::span<const Batch> batches) {
  Executor executor(stage, batches);
  const Watchers& watchers = stage.context().mesh.watchers();
  for (auto action = schedule.begin(); action != schedule.end();) {
    auto next = action + 1;
    if (action->kind == Action::Kind::forward) {
      watchers.during({Activity::Kind::forward, action->micro_batch},
                      [&] { executor.forward(action->micro_batch); });
    } else if (action->kind == Action::Kind::backward) {
      watchers.during({Activity::Kind::backward, action->micro_batch},
                      [&] { executor.backward(action->micro_batch); });
    } else {
      next = std::ranges::find_if_not(action, schedule.end(), &Action::is_transfer);
      executor.exchange({action, next});
    }
    action = next;
  }
  // The tensor ranks all have the same.
  return stage.context().mesh.tensor().rank() == 0 ? executor.loss() : executor.loss().zero_();
}

}  // namespace braid
