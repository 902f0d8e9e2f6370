#include "runtime/config/json_text.h"

#include <set>
#include <vector>

#include "utils/error.h"

namespace braid {
namespace {

constexpr int kDeepestNesting = 32;

// The parser itself would silently keep the last of two equal keys.
class RepeatFinder {
 public:
  explicit RepeatFinder(std::string source) : source_(std::move(source)) {}

  bool operator()(int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kDeepestNesting) {
      throw InputError(source_, ": nested more than ", kDeepestNesting, " deep");
    }
    if (event == Json::parse_event_t::object_start) {
      seen_.emplace_back();
      path_.emplace_back();
    } else if (event == Json::parse_event_t::object_end) {
      seen_.pop_back();
      path_.pop_back();
    } else if (event == Json::parse_event_t::key) {
      path_.back() = value.get<std::string>();
      if (!seen_.back().insert(path_.back()).second) {
        throw InputError(source_, ": ", join(path_, "."), " is given twice; keep one");
      }
    }
    return true;
  }

 private:
  std::string source_;
  std::vector<std::set<std::string>> seen_;
  std::vector<std::string> path_;
};

}  // namespace

Json parse_json(const std::string& text, const std::string& source) {
  try {
    return Json::parse(text, RepeatFinder(source), /*allow_exceptions=*/true,
                       /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    const bool at_closer = message.find("unexpected '}'") != std::string_view::npos ||
                           message.find("unexpected ']'") != std::string_view::npos;
    throw InputError(source, ": not valid UTF-8 JSON: ", message.substr(message.find("] ") + 2),
                     at_closer ? ". If a comma comes just before it, remove that" : "");
  }
}

std::string json_text(const Json& value, int indent) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace braid
