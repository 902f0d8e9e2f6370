#include "runtime/model/rotary_tables.h"

#include <ATen/ops/cat.h>

#include "kernels/attention/rotary.h"

namespace braid {

std::vector<Rope> distinct_ropes(const Architecture& model) {
  std::vector<Rope> ropes;
  for (int64_t block = 0; block < model.layers; ++block) {
    const std::optional<Rope> rope = model.attention(block).rope;
    if (rope && !model.is_linear(block) && std::ranges::count(ropes, *rope) == 0)
      ropes.push_back(*rope);
  }
  return ropes;
}

RotaryTables RotaryTables::for_training(const Architecture& model, at::Device device) {
  return {model, 0, device};
}

RotaryTables RotaryTables::for_decoding(const Architecture& model, at::Device device) {
  const int64_t longest_short = model.rope ? model.rope->switch_length().value_or(0) : 0;
  return {model, longest_short < model.sequence_length ? longest_short : 0, device};
}

RotaryTables::RotaryTables(const Architecture& model, int64_t short_rows, at::Device device)
    : short_rows_(short_rows) {
  for (const Rope& rope : distinct_ropes(model)) {
    const auto table = [&](int64_t length) {
      return rotary_table(length, rope.frequencies(model.rotary_size(), length), rope.mscale(),
                          device);
    };
    const at::Tensor whole = table(model.sequence_length);
    tables_.emplace_back(rope, short_rows > 0 ? at::cat({table(short_rows), whole}) : whole);
  }
}

at::Tensor RotaryTables::of(const AttentionSpec& attention) const {
  for (const auto& [rope, table] : tables_) {
    if (rope == attention.rope) return table;
  }
  return {};
}

}  // namespace braid
