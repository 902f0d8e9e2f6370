#include "parallel/tensor/specs.h"

#include <numeric>

namespace braid {

AffineSpec column_linear_spec(const std::string& name, int64_t inputs,
                              const std::vector<int64_t>& sections, double stddev, bool has_bias,
                              Share tensor) {
  const int64_t outputs = std::reduce(sections.begin(), sections.end());
  AffineSpec spec{
      Placement::split(name + ".weight", {outputs, inputs}, {0, stddev}, 0, sections, tensor)};
  spec.weight.has_deferrable_wgrad = true;
  if (has_bias) spec.bias = Placement::split(name + ".bias", {outputs}, {}, 0, sections, tensor);
  return spec;
}

AffineSpec row_linear_spec(const std::string& name, int64_t inputs, int64_t outputs, double stddev,
                           bool has_bias, Share tensor) {
  AffineSpec spec{
      Placement::split(name + ".weight", {outputs, inputs}, {0, stddev}, 1, {inputs}, tensor)};
  spec.weight.has_deferrable_wgrad = true;
  if (!has_bias) return spec;
  spec.bias = Placement::replicated(name + ".bias", {outputs}, {});
  spec.bias->sequence_parallel = true;
  return spec;
}

AffineSpec replicated_linear_spec(const std::string& name, int64_t inputs,
                                  const std::vector<int64_t>& sections, double stddev,
                                  bool has_bias) {
  AffineSpec spec = column_linear_spec(name, inputs, sections, stddev, has_bias, {});
  for (Placement* part : {&spec.weight, spec.bias ? &*spec.bias : nullptr}) {
    if (part == nullptr) continue;
    part->copied_over = {Axis::tensor};
    part->sequence_parallel = true;
    part->has_deferrable_wgrad = false;
  }
  return spec;
}

void sum_replicas_over_tensor(AffineSpec& linear, Share tensor) {
  const auto sum = [&](Placement& part) {
    if (std::exchange(part.sequence_parallel, false) && tensor.count > 1)
      part = part.summed_over_tensor();
  };
  sum(linear.weight);
  for (AdapterSpec& adapter : linear.adapters) {
    sum(adapter.a);
    sum(adapter.b);
  }
}

AdapterSpec replicated_adapter_spec(const LoraOptions& options, const Placement& weight,
                                    Interval rows) {
  const int64_t inputs = weight.shape.back();
  Placement a = Placement::replicated("", {options.rank, inputs}, LoraOptions::init_of_a(inputs));
  Placement b = Placement::replicated("", {rows.size(), options.rank}, {});
  a.sequence_parallel = b.sequence_parallel = true;
  return options.spec(a, b, rows);
}

AdapterSpec column_adapter_spec(const LoraOptions& options, const Placement& weight,
                                Interval rows) {
  const int64_t inputs = weight.shape.back();
  Placement a = Placement::replicated("", {options.rank, inputs}, LoraOptions::init_of_a(inputs));
  a.sequence_parallel = true;
  Placement b{.shape = {rows.size(), options.rank}};
  for (const Interval slice : weight.slices) {
    if (!slice.intersect(rows).empty())
      b.slices.push_back({slice.begin - rows.begin, slice.end - rows.begin});
  }
  return options.spec(a, b, rows);
}

AdapterSpec row_adapter_spec(const LoraOptions& options, const Placement& weight) {
  const int64_t inputs = weight.shape.back();
  const Placement a{"", {options.rank, inputs}, LoraOptions::init_of_a(inputs), 1, weight.slices};
  Placement b = Placement::replicated("", {weight.shape.front(), options.rank}, {});
  b.sequence_parallel = true;
  return options.spec(a, b, {0, weight.shape.front()});
}

Placement vocabulary_placement(const std::string& name, int64_t vocabulary, int64_t hidden,
                               double stddev, Share tensor) {
  Placement placement =
      Placement::split(name, {vocabulary, hidden}, {0, stddev}, 0, {vocabulary}, tensor);
  const int64_t rows = round_up(divide_up(vocabulary, tensor.count), kVocabularyAlignment);
  placement.padding = rows - placement.slices.front().size();
  return placement;
}

// Each tensor rank has all the rows, and the gradient of those in its shard of the vocabulary.
void TokenTableSpec::train_rows(std::vector<int64_t> ids, Share tensor) {
  tokens = std::move(ids);
  Placement own = Placement::replicated(table.name + ".rows",
                                        {std::ssize(tokens), table.shape.back()}, table.initial);
  own.is_adapter = true;
  if (tensor.count > 1) own = own.summed_over_tensor();
  rows = std::ranges::count(table.copied_over, Axis::embedding) > 0 ? own.tied() : own;
}

}  // namespace braid
