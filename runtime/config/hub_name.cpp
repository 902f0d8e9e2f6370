#include "runtime/config/hub_name.h"

#include <algorithm>

#include "utils/files.h"
#include "utils/text.h"

namespace braid {
namespace {

constexpr size_t kCommitDigits = 40;

bool is_part_of_hub_name(std::string_view part) {
  const auto is_word = [](unsigned char letter) { return isalnum(letter) != 0 || letter == '_'; };
  return !part.empty() && is_word(part.front()) && std::ranges::all_of(part, [&](char letter) {
    return is_word(letter) || letter == '.' || letter == '-';
  });
}

bool has_form_of_hub_name(std::string_view name) {
  const std::string_view model = name.substr(0, name.find('@'));
  const size_t slash = model.find('/');
  return !name.ends_with('@') && is_part_of_hub_name(model.substr(0, slash)) &&
         is_part_of_hub_name(model.substr(slash + 1));
}

}  // namespace

bool is_hub_name(const std::string& name) {
  const bool has_revision = name.find('@') != std::string::npos;
  return has_form_of_hub_name(name) &&
         !is_present(has_revision ? name : name.substr(0, name.find('/')));
}

bool is_pinned(const std::string& name) {
  const size_t mark = name.rfind('@');
  return mark != std::string::npos && is_hub_name(name) &&
         name.size() - mark - 1 == kCommitDigits &&
         name.find_first_not_of("0123456789abcdef", mark + 1) == std::string::npos;
}

std::string hub_name_hint(const std::string& path) {
  if (!has_form_of_hub_name(path) || is_present(path)) return "";
  return concat(". For the Hub's model of that name, write ", path, "@main");
}

}  // namespace braid
