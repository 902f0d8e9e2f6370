#include "kernels/tuned/choices.h"

#include <cstdlib>

#include "utils/error.h"
#include "utils/files.h"
#include "utils/hash.h"

namespace braid {
namespace {

std::string as_file_name(std::string text) {
  for (char& letter : text) letter = std::isalnum(static_cast<uint8_t>(letter)) != 0 ? letter : '-';
  return text;
}

// An answer may be a compiled kernel, which must not be run unless it is whole.
std::string sealed(const std::string& answer) { return concat(named_key(0, answer), '\n', answer); }

}  // namespace

Choices::Choices(const std::optional<std::filesystem::path>& root, const std::string& identity) {
  if (root) folder_ = *root / as_file_name(identity);
}

std::optional<std::string> Choices::recall(const std::string& question) const {
  if (!folder_) return {};
  try {
    const std::string text = read_file(*folder_ / as_file_name(question), "the cache");
    const std::string answer = text.substr(text.find('\n') + 1);
    return text == sealed(answer) ? std::optional(answer) : std::nullopt;
  } catch (const InputError&) {
    return {};
  }
}

void Choices::keep(const std::string& question, const std::string& answer) const {
  if (!folder_) return;
  try {
    create_directories(*folder_);
    replace_file(*folder_ / as_file_name(question), sealed(answer));
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): a read-only home will do
  }
}

}  // namespace braid
