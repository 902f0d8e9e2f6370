#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid {

// What follows the prefix of a Megatron pair. prepare_data.py adds the last three.
inline constexpr const char* kTokensSuffix = ".bin";
inline constexpr const char* kIndexSuffix = ".idx";
inline constexpr const char* kMaskSuffix = ".mask";
inline constexpr const char* kMetadataSuffix = ".meta.json";
inline constexpr const char* kTokenizerSuffix = ".tokenizer";

// The files that a path, a prefix, a glob or a saved dataset stands for, in the order of their
// names' bytes. A pair appears once, as its index. Throws InputError, which starts with `key`, if a
// glob matches nothing.
std::vector<std::string> find_data_files(const std::string& entry, std::string_view key);

}  // namespace braid
