#include "runtime/config/load.h"

#include <algorithm>
#include <set>

#include "runtime/config/keys.h"
#include "utils/error.h"
#include "utils/files.h"

namespace braid {
namespace {

std::string_view last_word(std::string_view name) { return name.substr(name.rfind('.') + 1); }

// Writes what a file and the overrides give into a config.
class Assigner {
 public:
  explicit Assigner(Config& config) : keys_(keys_of(config)) {}

  void read_file_json(const Json& json, const std::string& file) {
    if (!json.is_object()) throw InputError(file, ": a config is a JSON object, in { and }");
    std::set<std::string> in_file;
    for (const auto& [name, value] : json.items()) assign(name, value, file, in_file);
  }

  void read_override(const std::string& text) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos) {
      throw InputError("'", text, "' is not an override; write key=value, as in train.steps=100");
    }
    const std::string name = text.substr(0, equals);
    const std::string bare = text.substr(equals + 1);
    const std::string source = "command line";
    Json value = Json::accept(bare) ? parse_json(bare, source) : Json(bare);
    // A name such as 2024 is also a JSON number.
    const Key* key = find(name);
    if (key != nullptr && value.is_number() && !key->read(value) && key->read(bare)) value = bare;
    std::set<std::string> in_override;
    assign(name, value, source, in_override);
  }

  void check_required(const std::string& file) const {
    std::vector<std::string> missing;
    for (const Key& key : keys_) {
      if (key.required && !given_.contains(key.name)) missing.push_back(key.name);
    }
    if (!missing.empty()) {
      throw InputError(file, ": ", join(missing, ", "), missing.size() == 1 ? " is" : " are",
                       " required, in the file or as key=value");
    }
  }

 private:
  const Key* find(const std::string& name) const {
    const auto key = std::ranges::find(keys_, name, &Key::name);
    return key != keys_.end() ? &*key : nullptr;
  }

  bool is_section(const std::string& name) const {
    return std::ranges::any_of(keys_,
                               [&](const Key& key) { return key.name.starts_with(name + "."); });
  }

  // The names that may follow `prefix`, which is empty or a section and its dot.
  std::string choices_after(const std::string& prefix) const {
    std::vector<std::string> names;
    for (const Key& key : keys_) {
      if (!key.name.starts_with(prefix)) continue;
      const std::string name = key.name.substr(0, key.name.find('.', prefix.size()));
      if (names.empty() || names.back() != name) names.push_back(name);
    }
    return join(names, ", ");
  }

  // The nearest key if it is near, and otherwise what could have stood there.
  std::string help_with(const std::string& unknown) const {
    const auto distance = [&](const Key& key) -> size_t {
      if (key.name.starts_with(unknown + "_")) return 1;  // as warmup for warmup_steps
      // A key that is right but for its section counts as one edit away.
      return std::min(edit_distance(unknown, key.name),
                      edit_distance(last_word(unknown), last_word(key.name)) + 1);
    };
    const Key& nearest = *std::ranges::min_element(keys_, {}, distance);
    if (distance(nearest) <= 1 + (last_word(unknown).size() + 1) / 4) {
      return concat("Did you mean ", nearest.name, "?");
    }
    const std::string section = unknown.substr(0, unknown.find('.'));
    return "Choose from: " + choices_after(is_section(section) ? section + "." : "");
  }

  void assign(const std::string& name, const Json& value, const std::string& source,
              std::set<std::string>& in_source) {
    if (const Key* key = find(name)) {
      if (!in_source.insert(name).second)
        throw InputError(source, ": ", name, " is given twice; keep one");
      if (!key->read(value)) {
        throw InputError(source, ": ", name, " is ", json_text(value), ", but must be ",
                         key->expected);
      }
      given_.insert(name);
    } else if (value.is_object() && (is_section(name) || !value.empty())) {
      for (const auto& [part, inner] : value.items()) {
        assign(concat(name, '.', part), inner, source, in_source);
      }
    } else if (is_section(name)) {
      throw InputError(source, ": ", name, " is ", json_text(value),
                       ", but must be an object with some of: ", choices_after(name + "."));
    } else {
      throw InputError(source, ": unknown key '", name, "'. ", help_with(name));
    }
  }

  std::vector<Key> keys_;
  std::set<std::string> given_;
};

void check_model(const Config& config) {
  const Architecture model = config.architecture();
  if (!config.model.head_dim && model.hidden % model.heads != 0) {
    throw InputError("model.hidden (", model.hidden, ") is not a multiple of model.heads (",
                     model.heads, "); change one of them, or set model.head_dim");
  }
  if (model.heads * model.head_dim > kWidestRow) {
    throw InputError("model.heads (", model.heads, ") x model.head_dim (", model.head_dim,
                     ") is over ", with_commas(kWidestRow), "; lower one of them");
  }
  if (model.heads % model.kv_heads != 0) {
    throw InputError("model.heads (", model.heads, ") is not a multiple of model.kv_heads (",
                     model.kv_heads, "); change one of them");
  }
  if (model.rope_theta && model.head_dim % 2 != 0) {
    throw InputError("model.head_dim is ", model.head_dim,
                     ", but rotary positions pair up channels; set an even one");
  }
  if (config.model.rope_theta && !model.rope_theta) {
    throw InputError("model.rope_theta is ", *config.model.rope_theta,
                     ", but this model.family learns its positions; remove the key");
  }
}

void check_training(const Config& config) {
  const OptimizerConfig& optimizer = config.optimizer;
  const bool decays = optimizer.schedule != RateSchedule::constant;
  if (decays && optimizer.min_lr > optimizer.lr) {
    throw InputError("optimizer.min_lr (", optimizer.min_lr, ") is above optimizer.lr (",
                     optimizer.lr, "); lower it");
  }
  if (config.train.eval_every > 0 && !config.data.split.has_validation()) {
    throw InputError("train.eval_every is ", config.train.eval_every, ", but data.split (",
                     config.data.split.text(),
                     ") leaves nothing for validation; set train.eval_every=0 or data.split=98,2");
  }
}

void check_chosen_steps(const Config& config) {
  const auto check = [&](const char* key, int64_t step) {
    if (step <= config.train.steps) return;
    throw InputError(key, " has step ", step, ", but train.steps is ", config.train.steps,
                     "; choose an earlier one");
  };
  for (const int64_t step : config.monitor.trace_steps) check("monitor.trace_steps", step);
  for (const Drill& drill : config.health.drills) {
    check("health.drill", drill.step);
    if (drill.until.value_or(drill.step) >= drill.step) continue;
    throw InputError("health.drill has \"until\" before \"step\" (", drill.step,
                     "), so it would never happen; raise it");
  }
}

void fill_in_family_defaults(Config& config) {
  const Architecture model = config.architecture();
  config.model.kv_heads = model.kv_heads;
  config.model.head_dim = model.head_dim;
  config.model.ffn = model.ffn;
  config.model.tie_embeddings = model.tied;
  config.model.norm_eps = model.norm_eps;
  config.model.rope_theta = model.rope_theta;
}

}  // namespace

Config load_config(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  Config config{.output = "runs" / file.stem()};
  Assigner assigner(config);
  assigner.read_file_json(parse_json(read_file(file, "config"), file), file);
  for (const std::string& text : overrides) assigner.read_override(text);
  assigner.check_required(file);
  check_model(config);
  check_training(config);
  check_chosen_steps(config);
  fill_in_family_defaults(config);
  return config;
}

}  // namespace braid
