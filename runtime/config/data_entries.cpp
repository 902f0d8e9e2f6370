#include "runtime/config/data_entries.h"

#include <filesystem>
#include <iterator>

#include "runtime/config/list_types.h"
#include "utils/error.h"
#include "utils/files.h"

namespace braid::value_types {
namespace {

using Entries = std::vector<DataEntry>;

Choice<BareFormat> bare_formats() { return {{"uint16", "uint32", "bytes"}}; }

// A number, or a string that holds one.
std::optional<double> number_from(const Json& json) {
  if (json.is_number()) return json.get<double>();
  if (!json.is_string()) return {};
  std::istringstream text(json.get<std::string>());
  double number = 0;
  return text >> number && text.eof() ? std::optional(number) : std::nullopt;
}

bool names_a_file(const Json& json) {
  std::error_code ignored;
  return json.is_string() && std::filesystem::is_regular_file(expand_user(json), ignored);
}

// Splits a Megatron --data-path list given as one string, if it starts with a weight or a prefix.
Json split_at_spaces(const Json& list) {
  if (list.size() != 1 || !list.front().is_string() || names_a_file(list.front())) return list;
  std::istringstream text(list.front().get<std::string>());
  const std::vector words(std::istream_iterator<std::string>(text), {});
  const bool is_a_list =
      words.size() > 1 && (number_from(words[0]) || names_a_file(words[0] + ".idx"));
  return is_a_list ? Json(words) : list;
}

bool begins_with_weight(const Json& list) {
  return list.size() > 1 && number_from(list.front()) && !names_a_file(list.front());
}

// From Megatron's `weight prefix weight prefix ...`.
Json weighted_objects(const Json& list) {
  Json objects = Json::array();
  for (size_t i = 0; i < list.size(); i += 2) {
    if (i + 1 == list.size() || !number_from(list[i]) || !list[i + 1].is_string()) {
      throw InputError("data.train begins as Megatron's `weight prefix weight prefix` list, but ",
                       "breaks off at ", brief_text(list[i]), ". Give each prefix a weight");
    }
    objects.push_back({{"path", list[i + 1]}, {"weight", list[i]}});
  }
  return objects;
}

// `extra` is the key that only this list's entries may have.
DataEntry read_entry(const Json& object, std::string_view key, const std::string& extra) {
  const auto refuse = [&](const std::string& problem) {
    throw InputError(key, ": in ", brief_text(object), ", ", problem);
  };
  for (const auto& [name, value] : object.items()) {
    if (name != "path" && name != extra && name != "format" && name != "text_field")
      refuse(concat("'", name, "' is no key. Choose from: path, ", extra, ", format, text_field"));
  }
  DataEntry entry{Path::read(object.value("path", Json())).value_or("")};
  if (entry.path.empty()) refuse("\"path\" must be a path, a prefix or a glob");
  if (object.contains("weight")) {
    entry.weight = kNotNegative.read(number_from(object.at("weight")).value_or(-1));
    if (!entry.weight) refuse("\"weight\" must be " + kNotNegative.expected());
  }
  for (const auto& [name, field] :
       {std::pair{"name", &entry.name}, {"text_field", &entry.text_field}}) {
    if (!object.contains(name)) continue;
    *field = Text::read(object.at(name));
    if (!*field) refuse(concat('"', name, "\" must be text"));
  }
  if (object.contains("format")) {
    entry.format = read_coerced(bare_formats(), object.at("format"));
    if (!entry.format) refuse("\"format\" must be " + bare_formats().expected());
    if (entry.text_field) refuse(R"("format" is for bare ids, which have no "text_field")");
  }
  return entry;
}

std::optional<Entries> read_entries(const Json& list, std::string_view key,
                                    const std::string& extra) {
  Entries entries;
  for (const Json& item : list) {
    if (!item.is_object() && !Text::read(item)) return {};
    entries.push_back(read_entry(item.is_object() ? item : Json{{"path", item}}, key, extra));
  }
  return entries;
}

Json entries_schema(const char* extra, const Json& extra_schema) {
  const Json object{{"type", "object"},
                    {"properties",
                     {{"path", Path::schema()},
                      {extra, extra_schema},
                      {"format", bare_formats().schema()},
                      {"text_field", Text::schema()}}},
                    {"required", Json::array({"path"})},
                    {"additionalProperties", false}};
  return one_or_list_of({{"anyOf", {Path::schema(), object}}});
}

}  // namespace

Json TrainingEntries::schema() { return entries_schema("weight", kNotNegative.schema()); }

Json ValidationEntries::schema() { return or_null(entries_schema("name", Text::schema())); }

std::optional<Entries> TrainingEntries::read(const Json& json) {
  const Json list = split_at_spaces(as_list(json));
  std::optional<Entries> entries = read_entries(
      begins_with_weight(list) ? weighted_objects(list) : list, "data.train", "weight");
  if (!entries || entries->empty()) return {};
  const auto lacks_weight = [](const DataEntry& entry) { return !entry.weight; };
  if (std::ranges::all_of(*entries, lacks_weight)) return entries;
  if (const auto unweighted = std::ranges::find_if(*entries, lacks_weight);
      unweighted != entries->end()) {
    throw InputError("data.train: '", unweighted->path,
                     "' has no weight, and others have. Give each entry one, or none");
  }
  if (std::ranges::all_of(*entries, [](const DataEntry& entry) { return entry.weight == 0.0; }))
    throw InputError("data.train: every weight is 0; raise one");
  return entries;
}

Json TrainingEntries::write(const Entries& entries) {
  Json list = Json::array();
  for (const DataEntry& entry : entries) {
    const std::string& path = entry.path;
    Json object{{"path", path}};
    if (entry.weight) object["weight"] = *entry.weight;
    if (entry.name) object["name"] = *entry.name;
    if (entry.format) object["format"] = bare_formats().write(*entry.format);
    if (entry.text_field) object["text_field"] = *entry.text_field;
    const bool could_be_a_list = number_from(path) || path.find(' ') != std::string::npos;
    list.push_back(object.size() > 1 || could_be_a_list ? object : Json(path));
  }
  return list;
}

std::optional<Entries> ValidationEntries::read(const Json& json) {
  const Json list = json.is_null() ? Json::array() : split_at_spaces(as_list(json));
  if (begins_with_weight(list))
    throw InputError("data.validation takes no weights, since each set is reported by itself");
  std::optional<Entries> entries = read_entries(list, "data.validation", "name");
  std::set<std::string> labels;
  for (const DataEntry& entry : entries.value_or(Entries())) {
    if (labels.insert(entry.label()).second) continue;
    throw InputError("data.validation: two sets are called '", entry.label(),
                     "'. Remove or rename one");
  }
  return entries;
}

}  // namespace braid::value_types
