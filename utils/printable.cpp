#include "utils/printable.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <iomanip>

#include "utils/text.h"

namespace braid {
namespace {

// The length of the first UTF-8 character; 0 if it is truncated, overlong or invalid.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return 1;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  const auto continues = [](uint8_t byte) { return byte >> 6 == 2; };
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length ||
      !std::ranges::all_of(text.substr(1, length - 1), continues))
    return 0;
  const auto second = static_cast<uint8_t>(text[1]);
  return (lead == 0xe0 && second < 0xa0) || (lead == 0xf0 && second < 0x90) ? 0 : length;
}

// A C1 control is 0xc2 and then its own code.
bool is_control(std::string_view character) {
  const auto last = static_cast<uint8_t>(character.back());
  return character.size() == 1 ? last < 0x20 || last == 0x7f
                               : character.front() == '\xc2' && last < 0xa0;
}

std::string escape_of(const char* start, uint8_t byte) {
  if (byte == '\n') return "\\n";
  return concat(start, std::hex, std::setfill('0'), std::setw(2), static_cast<int>(byte));
}

}  // namespace

std::string printable(std::string_view text, std::string_view kept) {
  std::string shown;
  while (!text.empty()) {
    const size_t length = character_length(text);
    const std::string_view character = text.substr(0, std::max<size_t>(length, 1));
    if (length > 0 && (!is_control(character) || kept.find(character) != std::string_view::npos)) {
      shown += character;
    } else {
      shown += escape_of(length > 0 ? "\\u00" : "\\x", character.back());
    }
    text.remove_prefix(character.size());
  }
  return shown;
}

std::string printable_message(std::string_view text) {
  std::string shown;
  for (size_t end = 0; (end = text.find("\n  ")) != std::string_view::npos;) {
    shown += printable(text.substr(0, end)) + '\n';
    text.remove_prefix(end + 1);
  }
  return shown + printable(text);
}

}  // namespace braid
