#pragma once

#include <stdexcept>
#include <vector>

#include "utils/json_text.h"

namespace braid {

// An HTTP 400. `field` and `code` are OpenAI's "param" and "code", and may be empty.
class BadRequest : public std::runtime_error {
 public:
  BadRequest(std::string its_field, const std::string& message, std::string its_code = "")
      : std::runtime_error(message), field(std::move(its_field)), code(std::move(its_code)) {}

  static BadRequest invalid(const std::string& name, const Json& value, std::string_view wanted);

  std::string field;
  std::string code;
};

// A value for an error message. Arrays and objects may be large, so only their type is given.
std::string shown_value(const Json& value);

// Validates a request's JSON body. Each field is taken once, and leftovers are rejected. Null
// counts as absent. All methods throw BadRequest.
class RequestFields {
 public:
  explicit RequestFields(const std::string& body);

  // Whether the field is, or lists, a non-empty string. It does not take the field.
  bool has_text(const std::string& name) const;

  Json take(const std::string& name);
  std::optional<int64_t> integer(const std::string& name, int64_t min, int64_t max);
  double number(const std::string& name, double max, double fallback);
  bool flag(const std::string& name);

  // Accepts an unsupported field at its no-op value, which some clients always send.
  void allow_only(const std::string& name, const Json& idle);

  void reject_unknown() const;

 private:
  Json object_;
  std::vector<std::string> known_;
};

}  // namespace braid
