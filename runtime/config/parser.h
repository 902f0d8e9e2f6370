#pragma once

#include <set>

#include "runtime/config/keys.h"

namespace braid {

// Parses a config file and `key=value` overrides into the fields of `keys`. A mistake is an
// InputError that names its source and key.
class ConfigParser {
 public:
  using Names = std::set<std::string>;

  // An optional hint for an unknown key, tried before edit distance.
  using Suggest = std::function<std::optional<std::string>(const std::string& name)>;

  // A key named like a section, as `parallel` is, takes that name's non-object values.
  explicit ConfigParser(std::vector<Key> keys, Suggest suggest = nullptr)
      : keys_(std::move(keys)), suggest_(std::move(suggest)) {}

  // Both return the keys that they set to a non-null value.
  Names read_file_json(const Json& json, const std::string& file);
  Names read_override(const std::string& text);

  // Sets key `name`, which `source` calls `alias`.
  void read_value(const std::string& name, const Json& value, const std::string& source,
                  const std::string& alias);

  // The required keys that are still unset.
  std::vector<std::string> missing() const;

 private:
  const Key* find(const std::string& name) const;
  bool is_section(const std::string& name) const;
  std::string choices_after(const std::string& prefix) const;
  std::string suggestion_for(const std::string& unknown) const;
  void assign(const std::string& name, const Json& value, const std::string& source,
              Names& in_source);
  Names without_nulls(Names names) const;

  std::vector<Key> keys_;
  Suggest suggest_;
  Names given_;
};

}  // namespace braid
