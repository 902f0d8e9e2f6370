#include "utils/text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <iomanip>
#include <locale>
#include <numeric>
#include <utility>

#include "utils/error.h"
#include "utils/printable.h"

namespace braid {

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text.append(i > 0 ? separator : "").append(parts[i]);
  return text;
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = std::tolower(letter, std::locale::classic());
  return text;
}

std::string counted(int64_t count, std::string_view noun) {
  return concat(with_commas(count), ' ', noun, count == 1 ? "" : "s");
}

std::string numbered_text(std::string_view noun, const std::vector<int>& numbers) {
  constexpr size_t kMaxNumbersListed = 8;
  if (numbers.size() == 1) return concat(noun, ' ', numbers.front());
  const size_t listed = std::min(numbers.size() - 1, kMaxNumbersListed);
  std::string text = concat(noun, "s ", numbers.front());
  for (size_t i = 1; i < listed; ++i) text += concat(", ", numbers[i]);
  const size_t rest = numbers.size() - listed;
  return concat(text, " and ", rest == 1 ? concat(numbers.back()) : concat(rest, " more"));
}

std::string ranks_text(const std::vector<int>& ranks) { return numbered_text("rank", ranks); }

std::string signal_name(int signal) {
  const char* const name = sigabbrev_np(signal);
  return name != nullptr ? concat("SIG", name) : concat("signal ", signal);
}

std::string shell_quote(const std::string& word) {
  const auto is_plain = [](char letter) {
    return std::isalnum(letter, std::locale::classic()) ||
           std::string_view("_-+=.,/:@").find(letter) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  if (printable(word) != word) {
    const std::string quoted = replace_all(replace_all(word, "\\", "\\\\"), "'", "\\'");
    return concat("$'", printable(quoted), '\'');
  }
  return concat('\'', replace_all(word, "'", R"('\'')"), '\'');
}

bool contains_any(std::string_view text, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(phrases, [&](std::string_view phrase) {
    return text.find(phrase) != std::string_view::npos;
  });
}

std::string replace_all(std::string text, std::string_view mark, std::string_view value) {
  for (size_t at = text.find(mark); at != std::string::npos;
       at = text.find(mark, at + value.size())) {
    text.replace(at, mark.size(), value);
  }
  return text;
}

std::string with_commas(int64_t number) {
  std::string text = std::to_string(number);
  const int64_t first_digit = number < 0 ? 1 : 0;
  for (int64_t at = std::ssize(text) - 3; at > first_digit; at -= 3) text.insert(at, 1, ',');
  return text;
}

std::string fixed(double number, int decimals) {
  if (std::isnan(number)) return "nan";  // whose sign means nothing
  return concat(std::fixed, std::setprecision(decimals), number);
}

std::string bytes_text(int64_t bytes) {
  std::string text = concat(bytes, " B");
  auto size = static_cast<double>(bytes);
  for (const char* unit : {" kB", " MB", " GB", " TB"}) {
    size /= 1000;
    if (size >= 1) text = fixed(size, size < 10 ? 2 : 1) + unit;
  }
  return text;
}

std::string milliseconds_text(double seconds) { return fixed(seconds * 1000, 1) + " ms"; }

std::string duration_text(double seconds) {
  const int64_t total = std::llround(seconds);
  const auto two_units = [](int64_t large, char large_unit, int64_t small, char small_unit) {
    return concat(large, large_unit, std::setfill('0'), std::setw(2), small, small_unit);
  };
  if (total < 60) return concat(total, 's');
  if (total < 3600) return two_units(total / 60, 'm', total % 60, 's');
  if (total < 86400) return two_units(total / 3600, 'h', total / 60 % 60, 'm');
  return two_units(total / 86400, 'd', total / 3600 % 24, 'h');
}

int parse_int(std::string_view name, std::string_view text, int least, int most) {
  int number = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || stop != text.end() || number < least || number > most) {
    throw InputError(name, " is '", text, "', but must be a whole number from ", least, " to ",
                     most);
  }
  return number;
}

double parse_double(std::string_view name, const std::string& text, double least, double most) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  if (!text.empty() && *end == '\0' && number >= least && number <= most) return number;
  throw InputError(name, " is '", text, "', but must be a number from ", least, " to ", most);
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, replaced}));
    }
  }
  return row.back();
}

}  // namespace braid
