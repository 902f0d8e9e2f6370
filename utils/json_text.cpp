#include "utils/json_text.h"

#include <locale>
#include <map>
#include <set>
#include <sstream>
#include <vector>

#include "utils/error.h"
#include "utils/files.h"

namespace braid {
namespace {

constexpr size_t kDeepestNesting = 32;
constexpr size_t kLongestExcerpt = 200;

// A SAX pass that builds nothing. The parser would silently keep a repeated key's last value.
class JsonValidator final : public Json::json_sax_t {
 public:
  explicit JsonValidator(size_t most_keys) : most_keys_(most_keys) {}

  const std::optional<std::string>& problem() const { return problem_; }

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
    problem_ = std::move(text);
    return false;
  }

  size_t most_keys_;
  std::vector<std::set<std::string>> seen_;
  std::vector<std::string> path_;
  std::optional<std::string> problem_;
};

// The end of the string or comment that begins at `at`, or else of that one character.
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

// Guesses from the first line that is no comment: `key:`, `---`, `[table]`, `key =` or `<?xml`.
std::optional<std::string> format_by_content(const std::string& text) {
  constexpr const char* kInAName =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-. ";
  std::istringstream lines(text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text);
  std::string line;
  while (std::getline(lines >> std::ws, line) && line.starts_with('#')) {
  }
  if (line.starts_with("---") || line.starts_with("%YAML")) return "YAML";
  if (line.starts_with("<?xml")) return "XML";
  const bool is_table = line.starts_with('[');
  const std::string rest = line.substr(is_table ? 1 : 0);
  const size_t end = rest.find_first_not_of(kInAName);
  if (end == std::string::npos || !std::isalpha(rest.front(), std::locale::classic())) return {};
  if (rest[end] == (is_table ? ']' : '=')) return "TOML or INI";
  return !is_table && rest[end] == ':' ? std::optional("YAML") : std::nullopt;
}

// Guesses the format of a file that is not valid JSON. One that starts with { is just broken JSON.
std::optional<std::string> other_format(const std::filesystem::path& path,
                                        const std::string& text) {
  const std::map<std::string, std::string> by_extension{
      {".yaml", "YAML"}, {".yml", "YAML"},  {".toml", "TOML"},         {".ini", "INI"},
      {".xml", "XML"},   {".py", "Python"}, {".sh", "a shell script"}, {".gin", "Gin"}};
  char first = 0;
  std::istringstream(text) >> first;
  if (first == '{') return {};
  const auto known = by_extension.find(lower_case(path.extension()));
  return known != by_extension.end() ? known->second : format_by_content(text);
}

}  // namespace

std::optional<std::string> json_error(const std::string& text, size_t most_keys) {
  JsonValidator validator(most_keys);
  Json::sax_parse(text, &validator, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  if (!validator.problem()) return {};
  // The parser's message quotes the offending bytes.
  return valid_utf8(*validator.problem());
}

Json parse_json(const std::string& text, const std::string& source) {
  if (const std::optional<std::string> problem = json_error(text, kMaxOrderedKeys))
    throw InputError(source, ": ", *problem);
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
  const std::string text = read_file(path, role);
  try {
    return parse_json(without_trailing_commas(text), path);
  } catch (const InputError&) {
    const std::optional<std::string> format = other_format(path, text);
    if (!format) throw;
    throw InputError(
        path.string(), ": this looks like ", *format,
        R"(, but configs are JSON, as in {"train": {"steps": 100}}. Rewrite it as that)");
  }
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
