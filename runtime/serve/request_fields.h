#pragma once

#include <stdexcept>
#include <vector>

#include "utils/json_text.h"

namespace braid {

// The caller's mistake. `field` and `code` are OpenAI's "param" and "code", and may be empty.
class BadRequest : public std::runtime_error {
 public:
  BadRequest(std::string its_field, const std::string& message, std::string its_code = "")
      : std::runtime_error(message), field(std::move(its_field)), code(std::move(its_code)) {}

  static BadRequest invalid(const std::string& name, const Json& value, std::string_view wanted);

  std::string field;
  std::string code;
};

// For a message. Lists and objects may be large, so they are only named.
std::string shown_value(const Json& value);

// A request's body. Each field is taken once, and what is left over is refused. A null counts as
// absent. All throw BadRequest.
class RequestFields {
 public:
  explicit RequestFields(const std::string& body);

  // Whether the field is text that is not empty, or a list with some. It is not taken.
  bool has_text(const std::string& name) const;

  Json take(const std::string& name);
  std::optional<int64_t> integer(const std::string& name, int64_t min, int64_t max);
  double number(const std::string& name, double max, double fallback);
  bool flag(const std::string& name);

  // Clients send some of OpenAI's fields even when they ask nothing by them.
  void allow_only(const std::string& name, const Json& idle);

  void reject_unknown() const;

 private:
  Json object_;
  std::vector<std::string> known_;
};

}  // namespace braid
