#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid {

// The suffixes of a Megatron .bin/.idx pair. prepare_data.py adds the last three.
inline constexpr const char* kTokensSuffix = ".bin";
inline constexpr const char* kIndexSuffix = ".idx";
inline constexpr const char* kMaskSuffix = ".mask";
inline constexpr const char* kMetadataSuffix = ".meta.json";
inline constexpr const char* kTokenizerSuffix = ".tokenizer";

// Expands a path, prefix, glob or saved Hugging Face dataset into files, in byte order. A pair
// appears once, as its .idx. Throws InputError, prefixed with `key`, if a glob matches nothing.
std::vector<std::string> find_data_files(const std::string& entry, std::string_view key);

}  // namespace braid
