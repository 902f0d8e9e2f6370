#include "kernels/tuning/tuning_cache.h"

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

// A value may be a compiled kernel, which must not run if it is damaged.
std::string with_checksum(const std::string& value) {
  return concat(named_key(0, value), '\n', value);
}

}  // namespace

TuningCache::TuningCache(const std::optional<std::filesystem::path>& root,
                         const std::string& identity) {
  if (root) folder_ = *root / as_file_name(identity);
}

std::optional<std::string> TuningCache::get(const std::string& key) const {
  if (!folder_) return {};
  try {
    const std::string text = read_file(*folder_ / as_file_name(key), "the cache");
    const std::string value = text.substr(text.find('\n') + 1);
    return text == with_checksum(value) ? std::optional(value) : std::nullopt;
  } catch (const InputError&) {
    return {};
  }
}

void TuningCache::put(const std::string& key, const std::string& value) const {
  if (!folder_) return;
  try {
    create_directories(*folder_);
    write_atomically(*folder_ / as_file_name(key), with_checksum(value));
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): a read-only home will do
  }
}

}  // namespace braid
