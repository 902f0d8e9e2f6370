#include "runtime/serve/request_fields.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "utils/text.h"

namespace braid {
namespace {

constexpr size_t kMaxRequestKeys = 300;  // per object: parsing is quadratic in them

bool is_within(const Json& value, double min, double max) {
  return value.is_number() && value.get<double>() >= min && value.get<double>() <= max;
}

}  // namespace

BadRequest BadRequest::invalid(const std::string& name, const Json& value,
                               std::string_view wanted) {
  return {name, concat(name, " is ", shown_value(value), ", but must be ", wanted)};
}

std::string shown_value(const Json& value) {
  if (value.is_null()) return "missing";
  if (value.is_string()) return excerpt(value);
  return value.is_structured() ? concat("an ", value.type_name()) : value.dump();
}

RequestFields::RequestFields(const std::string& body) {
  if (const std::optional<std::string> flaw = json_error(body, kMaxRequestKeys))
    throw BadRequest("", "the body: " + *flaw);
  object_ = Json::parse(body, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  if (!object_.is_object()) throw BadRequest("", "the body must be a JSON object");
  take("model");  // ignored: the server has one model
  take("user");
}

bool RequestFields::has_text(const std::string& name) const {
  // Iterating over a lone value gives that value.
  return object_.contains(name) && std::ranges::any_of(object_.at(name), [](const Json& item) {
           return item.is_string() && !item.get_ref<const std::string&>().empty();
         });
}

Json RequestFields::take(const std::string& name) {
  known_.push_back(name);
  return object_.contains(name) ? std::exchange(object_[name], nullptr) : Json();
}

std::optional<int64_t> RequestFields::integer(const std::string& name, int64_t min, int64_t max) {
  const Json value = take(name);
  if (value.is_null()) return {};
  if (is_within(value, static_cast<double>(min), static_cast<double>(max)) &&
      value == std::floor(value.get<double>()))
    return value.get<int64_t>();
  throw BadRequest::invalid(name, value, concat("a whole number from ", min, " to ", max));
}

double RequestFields::number(const std::string& name, double max, double fallback) {
  const Json value = take(name);
  if (value.is_null()) return fallback;
  if (is_within(value, 0, max)) return value;
  throw BadRequest::invalid(name, value, concat("a number from 0 to ", max));
}

bool RequestFields::flag(const std::string& name) {
  const Json value = take(name);
  if (value.is_null() || value.is_boolean()) return value == true;
  throw BadRequest::invalid(name, value, "true or false");
}

void RequestFields::allow_only(const std::string& name, const Json& idle) {
  if (!object_.contains(name) || object_[name].is_null()) return;
  if (std::exchange(object_[name], nullptr) == idle) return;
  throw BadRequest(name, concat(name, " is not supported; leave it out, or make it ", idle.dump()),
                   "unsupported_value");
}

void RequestFields::reject_unknown() const {
  for (const auto& [name, value] : object_.items()) {
    if (value.is_null()) continue;
    throw BadRequest(
        name, concat(excerpt(name), " is not supported. The fields are: ", join(known_, ", ")),
        "unsupported_parameter");
  }
}

}  // namespace braid
