#include "runtime/sources/load_config.h"

#include "runtime/config/changes.h"
#include "runtime/config/checks.h"
#include "runtime/config/key_equivalents.h"
#include "runtime/config/loss_checks.h"
#include "runtime/config/parallel_checks.h"
#include "runtime/config/parser.h"
#include "runtime/hugging_face/hub.h"
#include "runtime/hugging_face/model_config.h"
#include "runtime/hugging_face/peft_adapter.h"
#include "runtime/hugging_face/tokenizer.h"
#include "utils/error.h"
#include "utils/files.h"
#include "utils/run_files.h"

namespace braid {
namespace {

ModelConfig resolved_model(const ImportedConfig& imported) {
  Config config;
  ConfigParser parser(keys_of(config));
  for (const ImportedKey& key : imported.keys)
    parser.read_value(key.name, key.value, imported.file, key.alias);
  try {
    if (config.model.layers * config.model.hidden * config.model.heads == 0)
      throw InputError("the model's layers, hidden or heads is missing");
    resolve_model(config.model, 1);
  } catch (const InputError& error) {
    throw InputError(imported.file, ": ", error.what());
  }
  return config.model;
}

ImportedConfig model_keys_in(const Json& config, const std::string& source) {
  ImportedConfig saved{source};
  for (const std::string section : {"model", "lora"}) {
    if (!config.contains(section)) continue;
    for (const auto& [name, value] : config.at(section).items())
      saved.keys.push_back({concat(section, '.', name), concat(section, '.', name), value});
  }
  return saved;
}

bool is_tuning_key(const std::string& name) {
  return name.starts_with("lora.") || name == "model.freeze" || name == "model.trainable_tokens";
}

// What a job trains is its own config's choice, and is not inherited with a model.
ImportedConfig without_tuning(ImportedConfig model) {
  std::erase_if(model.keys, [](const ImportedKey& key) { return is_tuning_key(key.name); });
  return model;
}

// Null if `folder` is not a run.
Json config_of_run(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / kRunConfigName;
  std::error_code ignored;
  return is_regular_file(file, ignored) ? read_json_file(file, "a run's config") : Json();
}

// The model of the run in `folder`, if its config has `key`, equal to `value` if that is given.
std::optional<ImportedConfig> model_of_run(const std::filesystem::path& folder,
                                           const std::string& key = "train.steps",
                                           const std::string& value = "") {
  const Json run = config_of_run(folder);
  if (!run.contains(pointer_to(key)) || (!value.empty() && run.at(pointer_to(key)) != value))
    return {};
  return model_keys_in(run, folder / kRunConfigName);
}

// Pins a Hub name to a commit: the one that the run recorded, or else the latest.
void pin_to_commit(Config& config, const char* key, std::optional<std::string>& place,
                   HubPart part = HubPart::tokenizer) {
  if (!place || !is_hub_name(*place)) return;
  const Json run = config_of_run(config.output);
  const Json value = run.contains(pointer_to(key)) ? run.at(pointer_to(key)) : Json();
  const std::string recorded = value.is_string() ? value.get<std::string>() : "";
  if (recorded == *place && !is_pinned(recorded)) return;  // a deleted local folder
  const bool resumes = is_pinned(recorded) &&
                       (recorded == *place || recorded.substr(0, recorded.rfind('@')) == *place);
  if (resumes) place = recorded;
  try {
    const Snapshot snapshot = fetch_snapshot(*place, resumes ? HubPart::cached : part, key);
    place = snapshot.name;
    config.snapshots[snapshot.name] = snapshot;
  } catch (const InputError&) {
    if (!resumes) throw;  // the checkpoint suffices, and a job with none fetches again
  }
}

// Falls back on the run's own config, since the folder that it started from may be gone.
ImportedConfig import_model(const Config& config, const std::string& key,
                            const std::string& place) {
  const std::filesystem::path folder = config.folder_of(place);
  if (std::error_code ignored;
      !is_regular_file(folder, ignored) && !is_present(folder / kModelConfigName)) {
    if (std::optional<ImportedConfig> own = model_of_run(config.output, key, place))
      return without_tuning(std::move(*own));
    if (is_present(folder / kPeftConfigName))
      throw InputError(key, ": '", place, "' is a PEFT adapter; give it as lora.from");
  }
  return import_config(folder, key);
}

Tokenizer tokenizer_at(const Config& config, const std::string& place) {
  return Tokenizer::in_folder(config.folder_of(place));
}

// How model.tokenizer conflicts with the imported model's tokenizer, if it does.
std::optional<std::string> conflict_of_tokenizers(const Config& config) {
  const ModelConfig& model = config.model;
  if (!model.tokenizer) return {};
  return tokenizer_at(config, model.pretrained.value_or(model.config.value_or("")))
      .conflict_with(tokenizer_at(config, *model.tokenizer));
}

// For a model of another depth than the imported one, whose pattern of layers it repeats.
void repeat_layer_patterns(ModelConfig& model, int64_t period, const ConfigParser::Names& chosen) {
  const auto repeat = [&](const char* key, std::optional<std::vector<int64_t>>& list) {
    if (chosen.contains(key) || !list) return;
    std::vector<int64_t> repeated;
    for (int64_t block = 0; block < model.layers; ++block) {
      if (std::ranges::binary_search(*list, block % period)) repeated.push_back(block);
    }
    list = repeated;
  };
  repeat("model.sliding_layers", model.sliding_layers);
  repeat("model.nope_layers", model.nope_layers);
}

// Fills in the model keys that are not `chosen` from the Hugging Face config.
void take_model(Config& config, ConfigParser& parser, const ConfigParser::Names& chosen) {
  const std::optional<std::string> pretrained = config.model.pretrained;
  if (pretrained && config.model.config) {
    throw InputError(
        "model.pretrained and model.config both give the model's shape; set one to null");
  }
  const ImportedConfig imported =
      import_model(config, pretrained ? "model.pretrained" : "model.config",
                   pretrained.value_or(config.model.config.value_or("")));
  const ModelConfig as_imported = resolved_model(imported);
  config.notices = imported.notices;
  const std::optional<std::string> other_ids = conflict_of_tokenizers(config);
  if (other_ids && pretrained) {
    config.notices.push_back("model.pretrained has another tokenizer than model.tokenizer: " +
                             *other_ids);
  }
  for (const ImportedKey& key : imported.keys) {
    const bool is_token = key.name == "model.pad_token" || key.name == "model.end_of_text";
    if (chosen.contains(key.name) || (is_token && other_ids)) continue;
    if (!key.ambiguity.empty())
      throw InputError(imported.file, ": ", key.ambiguity, "; set ", key.name);
    parser.read_value(key.name, key.value, imported.file, key.alias);
  }
  if (!pretrained) return repeat_layer_patterns(config.model, as_imported.layers, chosen);

  const LoraConfig& lora = config.model.tuning.lora;
  std::vector<Change> changes = shape_changes(as_imported, config.model);
  std::erase_if(changes, [&](const Change& change) {
    const bool grows = change.key == "model.vocab" && change.after > change.before;
    const bool unties = change.key == "model.tie_embeddings" && change.after == false &&
                        (lora.is_on() || lora.from);
    return grows || unties || !chosen.contains(change.key);
  });
  if (changes.empty()) return;
  throw InputError("model.pretrained: the weights in '", *pretrained,
                   "' have another shape: ", differences_text(changes),
                   ". Remove those keys, or take fresh weights with model.config");
}

// For checkpoint.from. A config with its own model inherits only what the parent's weights assume.
void take_parent_run_model(const Config& config, const std::string& from, ConfigParser& parser,
                           const ConfigParser::Names& chosen) {
  std::optional<ImportedConfig> model = model_of_run(config.output, "checkpoint.from", from);
  if (!model) model = model_of_run(from);
  if (!model) model = model_of_run(std::filesystem::path(from) / ".." / "..");
  if (!model) return;
  model = without_tuning(std::move(*model));
  const ConfigParser::Names folders{"model.pretrained", "model.config", "model.tokenizer"};
  const ConfigParser::Names expected{"model.positions", "model.pad_token", "model.end_of_text",
                                     "model.init_std"};
  const bool has_own_model = chosen.contains("model.layers");
  const auto has_same_family = [&](const ImportedKey& key) {
    return key.name == "model.family" && key.value == config_json(config).at("model").at("family");
  };
  if (has_own_model && (!config.checkpoint.restore.contains(StatePart::weights) ||
                        std::ranges::none_of(model->keys, has_same_family))) {
    return;
  }
  for (const ImportedKey& key : model->keys) {
    const bool is_taken = has_own_model ? expected.contains(key.name) || changes_function(key.name)
                                        : !folders.contains(key.name);
    if (is_taken && !chosen.contains(key.name))
      parser.read_value(key.name, key.value, from, key.alias);
  }
}

// Absent if the run has started from this adapter before, and its folder is gone.
std::optional<PeftAdapter> open_adapter(const Config& config, const std::string& from) {
  const std::filesystem::path folder = config.folder_of(from);
  if (!is_present(folder / kPeftConfigName) && model_of_run(config.output, "lora.from", from))
    return {};
  return std::optional<PeftAdapter>(std::in_place, folder);
}

// Unless the config names others, the adapter gives the base model and its own tokenizer.
void take_adapters_base(Config& config, const std::string& from,
                        const std::optional<PeftAdapter>& adapter) {
  ModelConfig& model = config.model;
  const Json run = model_of_run(config.output, "lora.from", from)
                       ? config_of_run(config.output).at("model")
                       : Json::object();
  const auto recorded = [&](const char* key) {
    return run.contains(key) && run.at(key).is_string() ? std::optional<std::string>(run.at(key))
                                                        : std::nullopt;
  };
  if (!model.tokenizer &&
      (adapter ? tokenizer_at(config, from).has_vocabulary() : recorded("tokenizer") == from))
    model.tokenizer = from;
  if (model.pretrained || config.checkpoint.branches_weights()) return;
  if (model.config)
    throw InputError("lora.from needs its base model's weights, but model.config gives fresh ones");
  model.pretrained = recorded("pretrained");
  if (model.pretrained) return;
  if (adapter) model.pretrained = adapter->base_model();
  if (!model.pretrained)
    throw InputError("lora.from: '", from, "' names no base model; set model.pretrained");
  if (is_hub_name(*model.pretrained) || is_present(*model.pretrained)) return;
  throw InputError("lora.from: '", from, "' names the base model '", *model.pretrained,
                   "', which is not there. Give its place as model.pretrained");
}

Json union_of(Json first, const Json& second) {
  for (const Json& item : second) {
    if (std::find(first.begin(), first.end(), item) == first.end()) first.push_back(item);
  }
  return first;
}

// The adapter's factors have its rank, and mean what they do only at its scale. The config's lists
// add to the adapter's.
void take_adapter_keys(Config& config, const std::string& from,
                       const std::optional<PeftAdapter>& adapter, ConfigParser& parser,
                       const ConfigParser::Names& chosen) {
  ImportedConfig imported = adapter ? adapter->import_keys(config.model)
                                    : model_of_run(config.output).value_or(ImportedConfig());
  const Json given = config_json(config);
  for (const ImportedKey& key : imported.keys) {
    const bool is_shape = key.name == "model.vocab" || key.name == "model.tie_embeddings";
    if (!is_shape && (!is_tuning_key(key.name) || (!adapter && key.name == "lora.base"))) continue;
    const Json& own = given.at(pointer_to(key.name));
    if (!chosen.contains(key.name)) {
      parser.read_value(key.name, key.value, imported.file, key.alias);
    } else if (own.is_array() && key.name != "model.freeze") {
      parser.read_value(key.name, union_of(key.value, own), imported.file, key.alias);
    } else if (own != key.value && contains_any(key.name, {"rank", "alpha", "rslora",
                                                           "gate_up_factor", "tie_embeddings"})) {
      throw InputError(key.name, " is ", json_text(own), ", but lora.from ('", from, "') has ",
                       brief_text(key.value), "; remove the key");
    }
  }
}

// A refusal may be of a key that the user never set.
void resolve_and_check(Config& config, const std::optional<PeftAdapter>& adapter) {
  try {
    resolve_model(config.model, config.data.sequence_length);
    check_config(config);
  } catch (const InputError& error) {
    if (!adapter || !std::string_view(error.what()).starts_with("lora.")) throw;
    throw InputError(error.what(), ". The lora keys include what lora.from's adapter has");
  }
  if (adapter) adapter->tensors_for(config.model);
}

// A saved config's paths are relative to where its run was started, which is easily forgotten.
void notice_stray_run_config(Config& config, const std::filesystem::path& file) {
  const std::filesystem::path folder = absolute(file).parent_path();
  std::error_code ignored;
  if (file.filename() == kRunConfigName && exists(folder / kMetricsName, ignored) &&
      !equivalent(folder, config.output, ignored)) {
    config.notices.push_back(concat(
        "this is the config of the run in ", folder.lexically_normal().string(),
        ", but output is another folder, ", std::filesystem::absolute(config.output).string()));
  }
}

Json read_config_file(const std::filesystem::path& file) {
  Json json = read_json_file(file, "config");
  if (!json.contains("model_type")) return json;
  throw InputError(file.string(),
                   ": this is a Hugging Face model's config. Give one of Braid's, with ",
                   shell_quote("model.config=" + file.string()));
}

std::vector<Key> keys_with_auto(Config& config) {
  bool& is_automatic = config.choice.is_automatic;
  const auto read = [&](const Json& value) {
    if (!value.is_string() || lower_case(value.get<std::string>()) != "auto") return false;
    return is_automatic = true;
  };
  std::vector<Key> keys = keys_of(config);
  keys.push_back({"parallel", R"("auto")", read, [&] { return Json(is_automatic); }});
  return keys;
}

// Of two alternative keys, the one on the command line replaces the one in the file.
void drop_replaced_keys(TrainConfig& train, const ConfigParser::Names& overridden) {
  const auto replaces = [&](const char* key, const char* other) {
    return overridden.contains(key) && !overridden.contains(other);
  };
  if (replaces("train.epochs", "train.steps")) train.steps = 0;
  if (replaces("train.steps", "train.epochs")) train.epochs.reset();
  if (replaces("train.eval_samples", "train.eval_batches")) train.eval_batches.reset();
  if (replaces("train.eval_batches", "train.eval_samples")) train.eval_samples.reset();
}

void check_required(const Config& config, std::vector<std::string> missing, ConfigUse use,
                    const std::string& file) {
  if (use != ConfigUse::running) std::erase(missing, "data.train");
  if (use == ConfigUse::running && config.train.steps == 0 && !config.train.epochs)
    missing.insert(std::ranges::find(missing, "train.global_batch"), "train.steps");
  if (missing.empty()) return;
  throw InputError(file, ": ", join(missing, ", "), missing.size() == 1 ? " is" : " are",
                   " required, in the file or as key=value");
}

}  // namespace

Config load_config(const std::filesystem::path& file, const std::vector<std::string>& overrides,
                   ConfigUse use) {
  Config config{.output = "runs" / file.stem()};
  ModelConfig& model = config.model;
  const auto names_a_model = [&] { return model.pretrained || model.config; };
  ConfigParser parser(keys_with_auto(config), suggest_equivalent_key);
  ConfigParser::Names in_file = parser.read_file_json(read_config_file(file), file);
  const bool file_names_a_model = names_a_model();
  ConfigParser::Names chosen;
  for (const std::string& text : overrides) chosen.merge(parser.read_override(text));
  // If the file itself says "parallel": "auto", its other keys constrain the search too.
  config.choice.pinned = chosen;
  if (in_file.contains("parallel")) config.choice.pinned.insert(in_file.begin(), in_file.end());
  std::optional<std::string>& from = model.tuning.lora.from;
  pin_to_commit(config, "lora.from", from, HubPart::adapter);
  const std::optional<PeftAdapter> adapter = from ? open_adapter(config, *from) : std::nullopt;
  if (from) take_adapters_base(config, *from, adapter);
  // A model that only the command line names replaces the one that the file describes.
  if (names_a_model() && !file_names_a_model) {
    std::erase_if(in_file, [](const std::string& key) {
      return key != "model.dropout" && key != "model.init_std" && key != "model.tokenizer" &&
             key != "model.balance_loss" && !is_tuning_key(key);
    });
  }
  // And so does an adapter.
  if (chosen.contains("lora.from") && !in_file.contains("lora.from"))
    std::erase_if(in_file, [](const std::string& key) {
      return key.starts_with("lora.") && key != "lora.dropout";
    });
  drop_replaced_keys(config.train, chosen);
  chosen.merge(in_file);
  pin_to_commit(config, "model.pretrained", model.pretrained);
  pin_to_commit(config, "model.config", model.config);
  pin_to_commit(config, "model.tokenizer", model.tokenizer);
  if (names_a_model()) {
    take_model(config, parser, chosen);
  } else if (config.checkpoint.from) {
    take_parent_run_model(config, *config.checkpoint.from, parser, chosen);
  }
  if (from) take_adapter_keys(config, *from, adapter, parser, chosen);
  const bool plans = use != ConfigUse::running || (config.choice.is_automatic && !names_a_model());
  // A job does this after opening its data, but planning and the pad token's check come earlier.
  if (model.tokenizer && (plans || model.pad_token >= model.vocab))
    model.vocab = std::max(model.vocab, tokenizer_at(config, *model.tokenizer).size());
  notice_stray_run_config(config, file);
  check_required(config, parser.missing(), use, file);
  resolve_loss(config, chosen);
  resolve_and_check(config, adapter);
  if (use != ConfigUse::planning && !config.choice.is_automatic) check_parallel_keys(config);
  return config;
}

ModelConfig load_saved_model(const Json& config, const std::string& source) {
  return resolved_model(model_keys_in(config, source));
}

ModelConfig hugging_face_model_of(const Json& config) {
  return resolved_model(import_config_json(config, kModelConfigName));
}

ModelConfig load_hugging_face_model(const std::filesystem::path& folder) {
  return resolved_model(import_config(folder, "source"));
}

}  // namespace braid
