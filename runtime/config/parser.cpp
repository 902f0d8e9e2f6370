#include "runtime/config/parser.h"

#include <algorithm>

#include "utils/error.h"

namespace braid {
namespace {

constexpr size_t kLongestName = 200;

std::string_view last_word(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

ConfigParser::Names ConfigParser::read_file_json(const Json& json, const std::string& file) {
  if (!json.is_object()) throw InputError(file, ": a config is a JSON object, in { and }");
  Names in_file;
  for (const auto& [name, value] : json.items()) {
    if (name != kSchemaKey) assign(name, value, file, in_file);
  }
  return without_nulls(in_file);
}

ConfigParser::Names ConfigParser::read_override(const std::string& text) {
  const size_t equals = text.find('=');
  const std::string name = text.substr(0, equals);
  if (text.starts_with("--") && name.size() > 2) {
    throw InputError(excerpt(name),
                     " is no flag of this command, and keys are given as key=value. ",
                     suggestion_for(replace_all(name.substr(2, kLongestName), "-", "_")));
  }
  if (equals == std::string::npos)
    throw InputError("'", text, "' is not an override; write key=value, as in train.steps=100");
  std::string bare = text.substr(equals + 1);
  if (bare.ends_with('\r')) bare.pop_back();  // from a script that was saved on Windows
  const std::string source = "command line";
  const std::string tidy = without_trailing_commas(bare);
  Json value = Json::accept(tidy) ? parse_json(tidy, source) : Json(bare);
  // A name such as 2024 is also a JSON number.
  const Key* key = find(name);
  if (key != nullptr && value.is_number() && !key->read(value) && key->read(bare)) value = bare;
  Names in_override;
  assign(name, value, source, in_override);
  return without_nulls(in_override);
}

void ConfigParser::read_value(const std::string& name, const Json& value, const std::string& source,
                              const std::string& alias) {
  const Key* key = find(name);
  if (key == nullptr)
    throw InputError(source, ": unknown key '", name, "'. ", suggestion_for(name));
  try {
    if (!key->read(value))
      throw InputError(alias, " is ", brief_text(value), ", but must be ", key->expected);
  } catch (const InputError& error) {  // thrown by an object-valued key
    const bool is_named = contains_any(error.what(), {name, alias});
    throw InputError(source, ": ", is_named ? "" : alias + ": ", error.what());
  }
  given_.insert(name);
}

std::vector<std::string> ConfigParser::missing() const {
  std::vector<std::string> names;
  for (const Key& key : keys_) {
    if (key.required && !given_.contains(key.name)) names.push_back(key.name);
  }
  return names;
}

const Key* ConfigParser::find(const std::string& name) const {
  const auto key = std::ranges::find(keys_, name, &Key::name);
  return key != keys_.end() ? &*key : nullptr;
}

bool ConfigParser::is_section(const std::string& name) const {
  return std::ranges::any_of(keys_,
                             [&](const Key& key) { return key.name.starts_with(name + "."); });
}

// The names that may follow `prefix`, which is "" or "section.".
std::string ConfigParser::choices_after(const std::string& prefix) const {
  std::vector<std::string> names;
  for (const Key& key : keys_) {
    if (!key.name.starts_with(prefix)) continue;
    const std::string name = key.name.substr(0, key.name.find('.', prefix.size()));
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return join(names, ", ");
}

// "Did you mean" for a near key, or else the valid choices.
std::string ConfigParser::suggestion_for(const std::string& unknown) const {
  if (const std::optional<std::string> known = suggest_ ? suggest_(unknown) : std::nullopt)
    return *known;
  const auto distance = [&](const Key& key) -> size_t {
    if (key.name.starts_with(unknown + "_")) return 1;  // as warmup for warmup_steps
    // A field inside an object-valued key.
    if (unknown.starts_with(key.name + ".") && !is_section(key.name)) return 1;
    // The right name in the wrong section counts as one edit.
    return std::min(edit_distance(unknown, key.name),
                    edit_distance(last_word(unknown), last_word(key.name)) + 1);
  };
  const Key& nearest = *std::ranges::min_element(keys_, {}, [&](const Key& key) {
    return std::pair(distance(key), edit_distance(unknown, key.name));
  });
  if (distance(nearest) <= 1 + (last_word(unknown).size() + 1) / 4)
    return concat("Did you mean ", nearest.name, "?");
  const std::string section = unknown.substr(0, unknown.find('.'));
  return "Choose from: " + choices_after(is_section(section) ? section + "." : "");
}

void ConfigParser::assign(const std::string& name, const Json& value, const std::string& source,
                          Names& in_source) {
  if (name.size() > kLongestName) throw InputError(source, ": unknown key ", excerpt(name));
  const Key* const key = find(name);
  if (value.is_object() && (is_section(name) || (key == nullptr && !value.empty()))) {
    for (const auto& [part, inner] : value.items())
      assign(concat(name, '.', part), inner, source, in_source);
  } else if (is_section(name) && (key == nullptr || !key->read(value))) {
    throw InputError(source, ": ", name, " is ", brief_text(value), ", but must be ",
                     key != nullptr ? key->expected + " or " : "",
                     "an object with some of: ", choices_after(name + "."));
  } else if (in_source.insert(name).second) {
    read_value(name, value, source, name);
  } else {
    throw InputError(source, ": ", name, " is given twice; keep one");
  }
}

ConfigParser::Names ConfigParser::without_nulls(Names names) const {
  for (const Key& key : keys_) {
    if (key.write().is_null()) names.erase(key.name);
  }
  return names;
}

}  // namespace braid
