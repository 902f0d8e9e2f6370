#include "runtime/config/json_text.h"

#include <set>
#include <vector>

#include "utils/error.h"
#include "utils/files.h"

namespace braid {
namespace {

constexpr size_t kDeepestNesting = 32;
constexpr size_t kLongestExcerpt = 200;

// Reads without building anything. The parser itself would silently keep the last of two equal
// keys.
class FlawFinder final : public Json::json_sax_t {
 public:
  explicit FlawFinder(size_t most_keys) : most_keys_(most_keys) {}

  const std::optional<std::string>& flaw() const { return flaw_; }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_array() override { return leave(); }
  bool start_object(size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }

  bool key(std::string& name) override {
    if (seen_.back().size() == most_keys_)
      return fail(concat("an object has more than ", most_keys_, " keys"));
    path_.back() = name;
    if (seen_.back().insert(name).second) return true;
    std::erase(path_, "");
    const std::string quoted = excerpt(join(path_, "."));
    return fail(quoted.substr(1, quoted.size() - 2) + " is given twice; keep one");
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    return fail(concat("not valid UTF-8 JSON: ", reason_of(error).substr(0, 2 * kLongestExcerpt)));
  }

 private:
  bool enter() {
    seen_.emplace_back();
    path_.emplace_back();
    return path_.size() <= kDeepestNesting ||
           fail(concat("nested more than ", kDeepestNesting, " deep"));
  }

  bool leave() {
    seen_.pop_back();
    path_.pop_back();
    return true;
  }

  bool fail(std::string text) {
    flaw_ = std::move(text);
    return false;
  }

  size_t most_keys_;
  std::vector<std::set<std::string>> seen_;
  std::vector<std::string> path_;
  std::optional<std::string> flaw_;
};

// Of the string or the comment that begins at `at`, or else of that one character.
size_t end_of_token(std::string_view text, size_t at) {
  const auto after = [&](std::string_view closer) {
    return std::min(text.find(closer, at + 2), text.size()) + closer.size();
  };
  if (text.substr(at, 2) == "//") return after("\n");
  if (text.substr(at, 2) == "/*") return after("*/");
  if (text[at] != '"') return at + 1;
  for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
  return at + 1;
}

}  // namespace

std::optional<std::string> json_flaw(const std::string& text, size_t most_keys) {
  FlawFinder finder(most_keys);
  Json::sax_parse(text, &finder, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  if (!finder.flaw()) return {};
  // The parser quotes the bytes that it stumbled on.
  return valid_utf8(*finder.flaw());
}

Json parse_json(const std::string& text, const std::string& source) {
  if (const std::optional<std::string> flaw = json_flaw(text, kMostOrderedKeys))
    throw InputError(source, ": ", *flaw);
  return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
}

std::string without_trailing_commas(std::string text) {
  const auto is_one_of = [](std::string_view marks, char letter) {
    return marks.find(letter) != std::string_view::npos;
  };
  char last = '[';
  std::optional<size_t> comma;  // which follows a value, with only blanks and comments since
  for (size_t at = 0; at < text.size(); at = end_of_token(text, at)) {
    if (is_one_of(" \t\r\n/", text[at])) continue;
    if (comma && is_one_of("]}", text[at])) text[*comma] = ' ';
    comma = text[at] == ',' && !is_one_of("[{,:", last) ? std::optional(at) : std::nullopt;
    last = text[at];
  }
  return text;
}

Json read_json_file(const std::filesystem::path& path, std::string_view role) {
  return parse_json(without_trailing_commas(read_file(path, role)), path);
}

Json parse_shallow(const std::string& text) {
  const auto is_shallow = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    return static_cast<size_t>(depth) <= kDeepestNesting;
  };
  return Json::parse(text, is_shallow, /*allow_exceptions=*/false);
}

std::string_view reason_of(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find("] ") + 2);
}

std::string json_text(const Json& value, int indent) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

std::string valid_utf8(const std::string& bytes) { return Json::parse(json_text(bytes)); }

std::string brief_text(const Json& value) {
  const std::string text = json_text(value);
  return text.size() > kLongestExcerpt ? valid_utf8(text.substr(0, kLongestExcerpt)) + "..." : text;
}

std::string excerpt(const std::string& text) {
  return json_text(text.size() > kLongestExcerpt ? text.substr(0, kLongestExcerpt) + "..." : text);
}

}  // namespace braid
