#include "runtime/sources/export_adapter.h"

#include "runtime/config/changes.h"
#include "runtime/config/hub_name.h"
#include "runtime/config/keys.h"
#include "runtime/hugging_face/export_tokenizer.h"
#include "runtime/hugging_face/model_config.h"
#include "runtime/hugging_face/peft_tensors.h"
#include "runtime/model/adapted_specs.h"
#include "runtime/model/module_names.h"
#include "runtime/sources/derived_weights.h"
#include "runtime/sources/export_config.h"
#include "runtime/sources/load_config.h"
#include "runtime/sources/merge.h"

namespace braid {
namespace {

// The file's tensors, and the config that makes PEFT expect just those.
// NOLINTNEXTLINE(bugprone-exception-escape): a false alarm in Json's moves
struct AdapterContents {
  std::vector<PeftTensor> tensors;
  Json config;
};

std::string last_part(const std::string& module) { return module.substr(module.rfind('.') + 1); }

std::string adapted_module(const PeftTensor& factor) {
  return factor.name.substr(0, factor.name.rfind(".lora_"));
}

bool is_of_moe(const std::string& parameter) {
  return contains_any(parameter, {".router.", ".experts."});
}

Json plain_peft_config(const ModelConfig& model) {
  const LoraConfig& lora = model.tuning.lora;
  return {{"peft_type", "LORA"},
          {"task_type", "CAUSAL_LM"},
          {"base_model_name_or_path", nullptr},
          {"inference_mode", true},
          {"r", lora.rank},
          {"lora_alpha", lora.alpha.value_or(lora.rank)},
          {"lora_dropout", lora.dropout},
          {"use_rslora", lora.rslora},
          {"fan_in_fan_out", model.family->has_conv1d},
          {"bias", "none"}};
}

void name_base(Json& config, const BaseModel& base) {
  const std::string& name = base.name;
  config["base_model_name_or_path"] =
      is_pinned(name) ? name.substr(0, name.find('@')) : base.folder;
  if (is_pinned(name)) config["revision"] = name.substr(name.rfind('@') + 1);
}

// The model as PEFT will load it, from the base's config.json.
ModelConfig base_config_of(const SavedModel& saved) {
  if (!saved.base) return saved.model;
  TensorReader reader(saved.manifest.index);
  return hugging_face_model_of(Json(saved.read_tokenizer(reader).object_in(kModelConfigName)));
}

// An adapter has no place for the model's settings.
void check_same_function(const ModelConfig& base, const ModelConfig& model) {
  std::vector<Change> changes = config_changes(config_json({.model = base}), {.model = model});
  std::erase_if(changes, [](const Change& change) { return !changes_function(change.key); });
  if (changes.empty()) return;
  throw InputError("PEFT would load the base model with its own settings: ",
                   differences_text(changes), ". Export the merged model, without --adapter");
}

// The shortest names that cover the adapters. PEFT takes an expert's gates and values only
// together, and converts them from transformers 4's form only along with its down matrix.
std::set<std::string> short_targets(const ModelConfig& model) {
  const bool joins_gate_up = Architecture(model, 1).trainability.joins_gate_up();
  std::set<std::string> names;
  bool follows_experts_up = false;
  for (const auto& [weight, adapters] : block_linears({model, 1})) {
    const std::string module = split_parameter_name(weight.name).first;
    const bool is_needed =
        std::exchange(follows_experts_up, module.ends_with(".experts.up") && !adapters.empty()) &&
        !joins_gate_up;
    for (const HubModule& part : hub_modules(model.family, module)) {
      const bool has_adapter = std::ranges::any_of(adapters, [&](const AdapterSpec& adapter) {
        return adapter.a.name == part.own_name + ".lora_A" || module.ends_with(".experts.up");
      });
      const bool is_fused = joins_gate_up && is_of_moe(weight.name);
      const std::string fused = fused_moe_name(model.family, module);
      if (has_adapter || is_needed)
        names.insert(is_fused ? fused.substr(fused.find("mlp.")) : last_part(part.name));
    }
  }
  return names;
}

// PEFT adapts an MoE's layers all alike, so there the adapters that the run lacks are zeros.
void add_factors(AdapterContents& contents, const ModelConfig& model) {
  const LoraConfig& lora = model.tuning.lora;
  const PeftExperts form = Architecture(model, 1).trainability.joins_gate_up()
                               ? PeftExperts::fused
                               : PeftExperts::single;
  const std::vector<PeftTensor> own = peft_lora_tensors(model, form);
  const std::set<std::string> names = short_targets(model);
  ModelConfig widened = model;
  widened.tuning.freeze.clear();
  widened.tuning.lora.targets.assign(names.begin(), names.end());
  contents.tensors = peft_lora_tensors(widened, form);
  const bool adapts_moe = std::ranges::any_of(own, is_of_moe, &PeftTensor::parameter);
  std::set<std::string> modules;
  if (adapts_moe || contents.tensors.size() == own.size()) {
    for (const std::string& name : names) {
      if (!name.starts_with("mlp."))
        modules.insert(name);
      else
        contents.config["target_parameters"].push_back(
            name + (contains_any(name, {".experts."}) ? "" : ".weight"));
    }
  } else {
    contents.tensors = own;
    for (const PeftTensor& factor : own) modules.insert(adapted_module(factor));
  }
  contents.config["target_modules"] = modules;
  if (adapts_moe) contents.config["lora_dropout"] = 0.0;  // PEFT would refuse any other
  if (lora.gate_up_factor == 1) return;
  contents.config["rank_pattern"][kPeftGateUpPattern] = lora.rank * lora.gate_up_factor;
  contents.config["alpha_pattern"][kPeftGateUpPattern] =
      lora.alpha.value_or(lora.rank) * static_cast<double>(lora.gate_up_factor);
}

// PEFT's modules_to_save are whole modules. A bias beside an adapter is saved by itself. PEFT keeps
// trainable rows tied, so a run that unties them has both tables saved whole.
void add_whole_modules(AdapterContents& contents, const SavedModel& saved, bool is_base_tied) {
  const Architecture model(saved.model, 1);
  std::set<std::string> untied;
  if (is_base_tied && !model.tied && !saved.model.tuning.trainable_tokens.empty())
    untied = {"embedding.tokens", "head.output"};
  std::set<std::string> adapted;
  for (const PeftTensor& factor : contents.tensors) adapted.insert(adapted_module(factor));
  const auto differs = [&](const HubTensor& tensor) {
    return !model.trainability.is_frozen(tensor.parameter) || untied.contains(tensor.parameter) ||
           (saved.base && !saved.in_base.contains(tensor.parameter));
  };
  std::vector<HubTensor> all = hub_tensors(saved.model);
  std::erase_if(all, std::mem_fn(&HubTensor::is_buffer));
  std::set<std::string> whole;
  for (const HubTensor& tensor : all) {
    const auto [module, suffix] = split_parameter_name(tensor.name);
    if (!differs(tensor)) continue;
    if (is_of_moe(tensor.parameter) || module == tensor.name ||
        (adapted.contains(module) && suffix != ".bias")) {
      throw InputError("the run has changed ", tensor.name,
                       ", which a PEFT adapter cannot hold. "
                       "Export the merged model, without --adapter");
    }
    if (!adapted.contains(module)) {
      whole.insert(module);
      continue;
    }
    contents.config["bias"] = "lora_only";
    contents.tensors.emplace_back(PeftTensor::of(tensor)).name = module + ".base_layer.bias";
  }
  for (const HubTensor& tensor : all) {
    if (whole.contains(split_parameter_name(tensor.name).first))
      contents.tensors.push_back(PeftTensor::of(tensor));
  }
  if (model.tied && whole.contains(split_parameter_name(all.front().name).first)) {
    contents.tensors.emplace_back(PeftTensor::of(all.front())).name = kHubHeadName;
    whole.insert("lm_head");
    contents.config["ensure_weight_tying"] = true;
  }
  if (!whole.empty()) contents.config["modules_to_save"] = whole;
}

// A table that is saved whole has its rows merged.
void add_token_rows(AdapterContents& contents, const ModelConfig& model) {
  for (const TokenTableSpec& spec : token_tables({model, 1})) {
    if (!spec.rows ||
        std::ranges::count(contents.tensors, spec.table.name, &PeftTensor::parameter) > 0)
      continue;
    const std::string module = hub_modules(model.family, spec.table.name).front().name;
    const Shape& shape = spec.rows->shape;
    contents.tensors.push_back(PeftTensor::of(
        {module + kPeftTokensSuffix, spec.rows->name, shape, Box::whole(shape), false}));
    contents.config["trainable_token_indices"][last_part(module)] = spec.tokens;
  }
}

// PEFT would route by the base's biases. Averaging them over islands may round them.
void check_same_buffers(const SavedModel& saved, const std::vector<HubTensor>& buffers) {
  if (buffers.empty() || !saved.base) return;
  const WeightsReader own(saved.manifest.index);
  const WeightsReader base(SavedModel::open_hugging_face(saved.base->folder).manifest.index);
  for (const HubTensor& buffer : buffers) {
    if (own.floats(buffer.parameter, buffer.box)
            .allclose(base.floats(buffer.parameter, buffer.box), /*rtol=*/1e-6, /*atol=*/0))
      continue;
    throw InputError(
        "model.routing_bias_rate has moved ", buffer.name,
        ", which a PEFT adapter cannot hold. Export the merged model, without --adapter");
  }
}

// For a base that is a multimodal model, whose other parts have layers of the same names.
void wrap_names(AdapterContents& contents, const Wrapper& wrapper) {
  const auto wrap = [&](const std::string& name) { return wrapped_name(name, wrapper.prefix); };
  for (PeftTensor& tensor : contents.tensors) tensor.name = wrap(tensor.name);
  for (const char* key : {"target_modules", "modules_to_save"}) {
    if (!contents.config.contains(key)) continue;
    for (Json& name : contents.config.at(key)) name = wrap(name);
  }
  contents.config["exclude_modules"] = concat(".*(", join(wrapper.carried, "|"), ").*");
}

std::vector<std::string> adapter_notices(const SavedModel& saved, const Json& config,
                                         int64_t base_vocab) {
  std::vector<std::string> notices;
  if (!saved.base)
    notices.emplace_back(
        "the run's frozen weights are from no Hugging Face model, so the adapter names no base");
  if (saved.model.tuning.lora.base == LoraBase::nf4)
    notices.emplace_back(
        "the adapter was trained on the base in NF4. For the same outputs, load that with "
        "bitsandbytes' nf4");
  if (config.contains("modules_to_save") || config.contains("trainable_token_indices") ||
      config.at("bias") != "none")
    notices.emplace_back(
        "the adapter has more than LoRA's factors, which PEFT loads and vLLM does not; for vLLM, "
        "export the merged model");
  if (base_vocab < saved.model.vocab)
    notices.push_back(concat("call resize_token_embeddings(", saved.model.vocab,
                             ") on the base before PEFT loads the adapter"));
  return notices;
}

}  // namespace

ExportSummary export_adapter(const SavedModel& saved, const std::filesystem::path& folder,
                             const ExportOptions& options, const BasePlace& base) {
  if (!saved.model.tuning.lora.is_on())
    throw InputError("--adapter: '", saved.folder.string(), "' was not trained with lora.rank");
  if (const std::optional<std::string> reason = export_error(saved.model))
    throw InputError("this model cannot be exported: ", *reason);
  const ModelConfig base_config = base_config_of(saved);
  check_same_function(base_config, saved.model);
  AdapterContents contents{{}, plain_peft_config(saved.model)};
  add_factors(contents, saved.model);
  add_whole_modules(contents, saved, Architecture(base_config, 1).tied);
  add_token_rows(contents, saved.model);
  std::vector<HubTensor> buffers = hub_tensors(saved.model);
  std::erase_if(buffers, std::not_fn(&HubTensor::is_buffer));
  const bool needs_base =
      !buffers.empty() || std::ranges::any_of(contents.tensors, [&](const PeftTensor& tensor) {
        return saved.in_base.contains(tensor.parameter);
      });
  // A commit on the Hub cannot change, so it is not downloaded only to be checked.
  const bool checks_base = base.folder || (saved.base && !is_pinned(saved.base->name));
  const SavedModel source = needs_base || checks_base ? with_verified_base(saved, base) : saved;
  check_same_buffers(source, buffers);
  if (source.base) name_base(contents.config, *source.base);
  TensorReader reader(source.manifest.index);
  reader.open_all_files();
  const WeightsReader weights(source.manifest.index);
  const WeightsReader with_rows(with_merged_rows(source).manifest.index);

  ExportSummary summary{.weight_files = 1};
  const Tokenizer tokenizer =
      tokenizer_to_export(saved.read_tokenizer(reader), options, summary.notices);
  summary.has_tokenizer = tokenizer.has_vocabulary();
  std::ranges::move(adapter_notices(saved, contents.config, base_config.vocab),
                    std::back_inserter(summary.notices));
  const SortedJson base_type =
      tokenizer.object_in(kModelConfigName).value("model_type", SortedJson());
  std::string model_type = saved.model.family.name();
  if (const auto& wrapper = saved.model.family->wrapper;
      wrapper && base_type == wrapper->model_type) {
    wrap_names(contents, *wrapper);
    model_type = wrapper->model_type;
  }
  std::vector<TensorEntry> entries;
  for (const PeftTensor& tensor : contents.tensors) {
    entries.push_back({concat(kPeftPrefix, tensor.name), options.dtype, tensor.stored_shape});
    summary.bytes += entries.back().bytes();
  }
  ExportFolder destination(folder);
  destination.add_tensors(kPeftWeightsName, entries, [&](size_t i, const at::Tensor& values) {
    const PeftTensor& tensor = contents.tensors[i];
    if (!source.manifest.index.tensors.contains(weights_name(tensor.parameter))) return;
    const at::Tensor target = tensor.in_box_order(values);
    const WeightsReader& from = tensor.parameter.ends_with(".rows") ? weights : with_rows;
    target.copy_(from.floats(tensor.parameter, tensor.box).view(target.sizes()));
  });
  for (const auto& [name, text] : exported_files(tokenizer, model_type))
    destination.add_text(name, text);
  destination.add_text(kPeftConfigName, json_text(contents.config, 2) + '\n');
  destination.publish();
  return summary;
}

}  // namespace braid
