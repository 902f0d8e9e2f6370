#include "runtime/hugging_face/tensor_names.h"

#include <map>

#include "runtime/model/specs.h"

namespace braid {
namespace {

// Maps a Braid module to the transformers modules that it fuses.
using ModuleNames = std::map<std::string, std::vector<std::string>>;

ModuleNames gpt2_modules(int64_t layers) {
  ModuleNames names{{"embedding.tokens", {"transformer.wte"}},
                    {"embedding.positions", {"transformer.wpe"}},
                    {"head.norm", {"transformer.ln_f"}},
                    {"head.output", {"lm_head"}}};
  for (int64_t i = 0; i < layers; ++i) {
    const std::string ours = concat("blocks.", i, '.');
    const std::string theirs = concat("transformer.h.", i, '.');
    names.insert({{ours + "attention.norm", {theirs + "ln_1"}},
                  {ours + "attention.qkv", {theirs + "attn.c_attn"}},
                  {ours + "attention.output", {theirs + "attn.c_proj"}},
                  {ours + "mlp.norm", {theirs + "ln_2"}},
                  {ours + "mlp.up", {theirs + "mlp.c_fc"}},
                  {ours + "mlp.down", {theirs + "mlp.c_proj"}}});
  }
  return names;
}

ModuleNames llama_modules(int64_t layers) {
  ModuleNames names{{"embedding.tokens", {"model.embed_tokens"}},
                    {"head.norm", {"model.norm"}},
                    {"head.output", {"lm_head"}}};
  for (int64_t i = 0; i < layers; ++i) {
    const std::string ours = concat("blocks.", i, '.');
    const std::string theirs = concat("model.layers.", i, '.');
    const std::string attention = theirs + "self_attn.";
    names.insert({{ours + "attention.norm", {theirs + "input_layernorm"}},
                  {ours + "attention.qkv",
                   {attention + "q_proj", attention + "k_proj", attention + "v_proj"}},
                  {ours + "attention.query_norm", {attention + "q_norm"}},
                  {ours + "attention.key_norm", {attention + "k_norm"}},
                  {ours + "attention.output", {attention + "o_proj"}},
                  {ours + "mlp.norm", {theirs + "post_attention_layernorm"}},
                  {ours + "mlp.up", {theirs + "mlp.gate_proj", theirs + "mlp.up_proj"}},
                  {ours + "mlp.down", {theirs + "mlp.down_proj"}}});
  }
  return names;
}

// All experts' matrices are stacked in two parameters.
void add_moe_modules(ModuleNames& names, const ModelConfig& model, int64_t block) {
  const bool mixtral = model.family == Family::mixtral;
  const std::string ours = concat("blocks.", block, ".mlp.");
  const std::string theirs =
      concat("model.layers.", block, mixtral ? ".block_sparse_moe." : ".mlp.");
  names[ours + "router"] = {theirs + "gate"};
  std::vector<std::string>& up = names[ours + "experts.up"];
  std::vector<std::string>& down = names[ours + "experts.down"];
  for (int64_t i = 0; i < model.experts; ++i) {
    const std::string expert = concat(theirs, "experts.", i, '.');
    up.push_back(expert + (mixtral ? "w1" : "gate_proj"));
    up.push_back(expert + (mixtral ? "w3" : "up_proj"));
    down.push_back(expert + (mixtral ? "w2" : "down_proj"));
  }
}

ModuleNames modules_of(const ModelConfig& model) {
  if (model.family == Family::gpt2) return gpt2_modules(model.layers);
  ModuleNames names = llama_modules(model.layers);
  const Architecture shape(model, 1);
  for (int64_t i = 0; i < model.layers; ++i) {
    if (shape.has_experts(i)) add_moe_modules(names, model, i);
  }
  return names;
}

}  // namespace

Shape HubTensor::stored_shape() const {
  Shape shape = box.shape();
  if (transposed) std::ranges::reverse(shape);
  return shape;
}

std::vector<HubTensor> hub_tensors(const ModelConfig& model) {
  const bool gpt2 = model.family == Family::gpt2;
  const ModuleNames modules = modules_of(model);
  std::vector<HubTensor> tensors;
  for (const Placement& parameter : logical_parameters({model, 1})) {
    const std::string& name = parameter.name;
    const bool is_table = modules.contains(name);
    const size_t dot = is_table ? name.size() : name.rfind('.');
    const std::vector<std::string>& sections = modules.at(name.substr(0, dot));
    const bool transposed =
        gpt2 ? !is_table && parameter.shape.size() == 2 : name.ends_with(".experts.down.weight");
    for (size_t i = 0; i < sections.size(); ++i) {
      Box box = Box::whole(parameter.shape);
      if (sections.size() > 1) box.sides.front() = parameter.slices.at(i);
      tensors.push_back({sections[i] + (is_table ? ".weight" : name.substr(dot)), name,
                         parameter.shape, box, transposed});
    }
  }
  return tensors;
}

}  // namespace braid
