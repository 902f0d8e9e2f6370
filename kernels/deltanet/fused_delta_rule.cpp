#include "kernels/cpu/tasks.h"
#include "kernels/deltanet/chunked_delta_rule.h"
#include "kernels/operands.h"
#include "utils/gpu.h"
#include "utils/integers.h"

namespace braid {
namespace {

fused::DeltaRecurrence pointers_of(const Recurrence& recurrence) {
  return {pointer<float>(recurrence.read), pointer<float>(recurrence.write),
          pointer<float>(recurrence.decay), pointer<float>(recurrence.updates),
          pointer<float>(recurrence.states)};
}

// Teams are persistent, so that their scratch memory stays in the cache.
fused::DeltaOperands delta_operands(const DeltaRuleInput& input) {
  const auto padded = [](int64_t size) {
    return static_cast<int>(round_up(size, fused::kTileMultiple));
  };
  const DeltaHeads heads = input.heads;
  const at::Device device = input.qkv.device();
  const int64_t length = input.qkv.size(1);
  const int chunk = padded(std::min(length, kDeltaChunk));
  const int64_t tasks = input.qkv.size(0) * divide_up(length, chunk) * heads.keys;
  const int teams =
      device.is_cuda() ? 2 * gpu_multiprocessors(device.index()) : cpu::thread_count();
  return {.qkv = elements(input.qkv),
          .decay = pointer<float>(input.decay),
          .beta = pointer<float>(input.beta),
          .teams = static_cast<int>(std::min<int64_t>(teams, tasks)),
          .tasks = static_cast<int>(tasks),
          .length = static_cast<int>(length),
          .chunk = chunk,
          .chunks = static_cast<int>(divide_up(length, chunk)),
          .key_heads = static_cast<int>(heads.keys),
          .value_heads = static_cast<int>(heads.values),
          .key_size = static_cast<int>(heads.key_size),
          .value_size = static_cast<int>(heads.value_size),
          .key_width = padded(heads.key_size),
          .value_width = padded(heads.value_size),
          .norm_eps = static_cast<float>(kDeltaNormEps)};
}

class FusedDeltaRule final : public ChunkedDeltaRule {
 public:
  FusedDeltaRule(Kernels kernels, const DeltaRuleInput& input)
      : kernels_(kernels),
        input_(input),
        in_(delta_operands(input)),
        scratch_(input.beta.new_empty({in_.teams, in_.scratch_floats()})) {
    in_.scratch = pointer<float>(scratch_);
  }

  Recurrences prepare(const at::Tensor& gradient) const override {
    const auto updates = [&] { return by_chunk(in_.chunk, in_.value_width); };
    const auto states = [&] { return by_chunk(in_.key_width, in_.value_width); };
    Recurrences both{{by_chunk(in_.chunk, in_.key_width), by_chunk(in_.chunk, in_.key_width),
                      by_chunk(1, 1), updates(), states()}};
    if (gradient.defined()) both.reverse = both.forward.reversed(updates(), states());
    run(fused::DeltaPrepare{in_, pointers_of(both.forward), elements(gradient),
                            pointers_of(both.reverse)},
        in_.teams, gradient);
    return both;
  }

  // A state's columns are independent, and a GPU needs more teams than there are heads.
  void scan(const Recurrence& recurrence, const at::Tensor& state, bool records) const override {
    const int width = width_of(state);
    const int slab = state.is_cuda() ? std::gcd(width, 2 * fused::kTileMultiple) : width;
    const int64_t heads = state.size(0) * state.size(1);
    const at::Tensor updates = records ? at::Tensor() : state.new_empty({heads, in_.chunk, width});
    run(fused::DeltaScan{pointers_of(recurrence), pointer<float>(state), pointer<float>(updates),
                         in_.chunk, in_.chunks, in_.key_width, width, slab, recurrence.is_reversed,
                         records},
        heads * (width / slab));
  }

  at::Tensor output(const Recurrence& forward) const override {
    const at::Tensor& qkv = input_.qkv;
    at::Tensor result = qkv.new_empty({qkv.size(0), qkv.size(1), input_.heads.value_width()});
    run(fused::DeltaOutput{in_, pointers_of(forward), elements(result)}, in_.teams);
    return result;
  }

  DeltaRuleGradients gradients(const at::Tensor& gradient,
                               const Recurrences& recorded) const override {
    const auto like = [](const at::Tensor& tensor) { return tensor.new_empty(tensor.sizes()); };
    DeltaRuleGradients of{like(input_.qkv), like(input_.decay), like(input_.beta)};
    run(fused::DeltaGradients{in_, pointers_of(recorded.forward), pointers_of(recorded.reverse),
                              elements(gradient), elements(of.qkv), pointer<float>(of.log_decay),
                              pointer<float>(of.beta)},
        in_.teams, gradient);
    return of;
  }

 private:
  at::Tensor by_chunk(int64_t rows, int64_t columns) const {
    return scratch_.new_empty({input_.qkv.size(0), in_.value_heads, in_.chunks, rows, columns});
  }

  // On a GPU, a lane has four packs of a tile. On a CPU, each team is a task.
  void run(const fused::Kernel& kernel, int64_t teams, const at::Tensor& gradient = {}) const {
    const int64_t cells = int64_t{in_.chunk} * in_.widest();
    launch(kernels_, kernel, {teams, cells / 4, cells, std::gcd(in_.key_size, in_.value_size)},
           {input_.qkv, gradient});
  }

  Kernels kernels_;
  const DeltaRuleInput& input_;
  fused::DeltaOperands in_;
  at::Tensor scratch_;
};

}  // namespace

std::unique_ptr<ChunkedDeltaRule> ChunkedDeltaRule::in_fused_form(Kernels kernels,
                                                                  const DeltaRuleInput& input) {
  return std::make_unique<FusedDeltaRule>(kernels, input);
}

}  // namespace braid
