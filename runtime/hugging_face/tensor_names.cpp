#include "runtime/hugging_face/tensor_names.h"

#include "runtime/model/module_names.h"
#include "runtime/model/specs.h"

namespace braid {
namespace {

constexpr std::string_view kModelPrefix = "model.";

// A tensor for each of the modules that the parameter fuses, and for each expert.
std::vector<HubTensor> single_tensors(const ModelConfig& model, const Placement& parameter,
                                      const std::vector<HubModule>& parts) {
  const auto [module, suffix] = split_parameter_name(parameter.name);
  const bool is_linear = module != parameter.name && parameter.shape.size() == 2;
  const bool transposed = model.family->has_conv1d ? is_linear : parameter.is_transposed;
  const size_t experts = parts.front().name.find('*') != std::string::npos ? model.experts : 1;
  std::vector<HubTensor> tensors;
  auto section = parameter.slices.begin();
  for (size_t i = 0; i < experts * parts.size(); ++i) {
    const HubModule& part = parts[i % parts.size()];
    Box box = Box::whole(parameter.shape);
    if (experts * parts.size() > 1) {
      box.sides.front() = {section->begin, section[part.sections - 1].end};
      section += part.sections;
    }
    const std::string name = part.tensor_name(suffix);
    tensors.push_back({replace_all(name, "*", std::to_string(i / parts.size())), parameter.name,
                       parameter.shape, box, transposed});
  }
  return tensors;
}

HubTensor stacked_tensor(const ModelConfig& model, const Placement& parameter) {
  const auto [module, suffix] = split_parameter_name(parameter.name);
  const bool interleaves = model.family->interleaves_experts;
  const HubModule fused{"", fused_moe_name(model.family, module), /*is_tensor=*/true};
  return {fused.tensor_name(suffix),
          parameter.name,
          parameter.shape,
          Box::whole(parameter.shape),
          parameter.shape.size() == 2 && parameter.is_transposed != interleaves,
          model.experts,
          interleaves && module.ends_with(".up")};
}

HubForms forms_of(const ModelConfig& model, const Placement& parameter) {
  const std::string module = split_parameter_name(parameter.name).first;
  const bool is_experts = contains_any(module, {".experts."});
  if (is_experts && model.family->interleaves_experts) return {{stacked_tensor(model, parameter)}};
  HubForms forms{single_tensors(model, parameter, hub_modules(model.family, module))};
  if (!fused_moe_name(model.family, module).empty())
    forms.push_back(single_tensors(model, parameter, usual_hub_modules(module)));
  if (is_experts) forms.push_back({stacked_tensor(model, parameter)});
  return forms;
}

// What stands before "lm_head": all that is before a prefix's "model.", if that comes last.
std::string head_prefix(const std::string& prefix) {
  if (!prefix.ends_with(concat('.', kModelPrefix))) return "";
  return prefix.substr(0, prefix.size() - kModelPrefix.size());
}

}  // namespace

Shape HubTensor::stored_shape() const {
  Shape shape = box.shape();
  if (experts > 0) shape.front() /= experts;
  if (transposed) std::ranges::reverse(shape);
  if (experts > 0) shape.insert(shape.begin(), experts);
  return shape;
}

std::vector<TensorSlice> HubTensor::slices_of(int64_t expert, const at::Tensor& part) const {
  const at::Tensor rows = transposed ? part.t() : part;
  const int64_t count = is_interleaved ? 2 : 1;
  const int64_t each = rows.size(0) / count;
  std::vector<TensorSlice> slices;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = (expert * count + i) * each;
    slices.push_back({box, rows.slice(0, i, rows.size(0), count)});
    slices.back().box.sides.front() = {first, first + each};
  }
  return slices;
}

std::vector<HubForms> hub_forms(const ModelConfig& model) {
  std::vector<HubForms> all;
  for (const Placement& parameter : logical_state({model.untuned(), 1}))
    all.push_back(forms_of(model, parameter));
  return all;
}

std::vector<HubTensor> hub_tensors(const ModelConfig& model) {
  std::vector<HubTensor> tensors;
  for (HubForms& forms : hub_forms(model))
    std::ranges::move(forms.front(), std::back_inserter(tensors));
  return tensors;
}

std::string wrapped_name(const std::string& name, const std::string& prefix) {
  return name.starts_with(kModelPrefix) ? prefix + name.substr(kModelPrefix.size())
                                        : head_prefix(prefix) + name;
}

std::string unwrapped_name(const std::string& name, const Wrapper& wrapper) {
  for (const std::string& prefix : {wrapper.prefix, wrapper.older_prefix}) {
    if (name.starts_with(prefix)) return concat(kModelPrefix, name.substr(prefix.size()));
  }
  const std::string outer = head_prefix(wrapper.older_prefix);
  return name.starts_with(outer) ? name.substr(outer.size()) : name;
}

bool is_of_mtp(const std::string& name, const ModelConfig& model) {
  const std::string& module = model.family->mtp_module;
  return !module.empty() &&
         name.starts_with(replace_all(module, "*", std::to_string(model.layers)) + '.');
}

bool is_carried(const std::string& name, const Wrapper& wrapper) {
  return std::ranges::any_of(wrapper.carried, [&](const std::string& part) {
    return name.starts_with(part + '.') || name.starts_with(concat(kModelPrefix, part, '.'));
  });
}

}  // namespace braid
