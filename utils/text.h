#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

// String formatting and parsing, for messages and flags.
namespace braid {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

std::string join(const std::vector<std::string>& parts, std::string_view separator);

// ASCII only.
std::string lower_case(std::string text);

// "1 rank", "8 ranks".
std::string counted(int64_t count, std::string_view noun);

// "rank 3", "ranks 1, 3 and 5", or the first few and how many more.
std::string numbered_text(std::string_view noun, const std::vector<int>& numbers);
std::string ranks_text(const std::vector<int>& ranks);

// "SIGTERM".
std::string signal_name(int signal);

// Quoted, if a shell would otherwise change it.
std::string shell_quote(const std::string& word);

bool contains_any(std::string_view text, std::initializer_list<std::string_view> phrases);

std::string replace_all(std::string text, std::string_view mark, std::string_view value);

// "1,234,567".
std::string with_commas(int64_t number);

// With `decimals` digits after the point.
std::string fixed(double number, int decimals);

// "512 B" or "1.49 GB".
std::string bytes_text(int64_t bytes);

// "53.1 ms".
std::string milliseconds_text(double seconds);

// "42s", "3m07s", "5h12m" or "2d03h".
std::string duration_text(double seconds);

// Parses the setting `name`. Throws InputError unless all of `text` is a number in the range.
int parse_int(std::string_view name, std::string_view text, int least, int most);
double parse_double(std::string_view name, const std::string& text, double least, double most);

// The Levenshtein distance.
size_t edit_distance(std::string_view from, std::string_view to);

}  // namespace braid
