#include "runtime/checkpoint/untrusted_json.h"

#include <array>

namespace braid {
namespace {

constexpr uint64_t kLargestSize = uint64_t{1} << 56;
constexpr size_t kMostDimensions = 16;
constexpr size_t kLongestFileName = 255;

using NamedDtype = std::pair<std::string_view, c10::ScalarType>;
constexpr std::array<NamedDtype, 15> kDtypes{{{"F32", c10::kFloat},
                                              {"BF16", c10::kBFloat16},
                                              {"F16", c10::kHalf},
                                              {"F64", c10::kDouble},
                                              {"F8_E4M3", c10::kFloat8_e4m3fn},
                                              {"F8_E5M2", c10::kFloat8_e5m2},
                                              {"BOOL", c10::kBool},
                                              {"U8", c10::kByte},
                                              {"I8", c10::kChar},
                                              {"U16", c10::kUInt16},
                                              {"I16", c10::kShort},
                                              {"U32", c10::kUInt32},
                                              {"I32", c10::kInt},
                                              {"U64", c10::kUInt64},
                                              {"I64", c10::kLong}}};

}  // namespace

int64_t read_size(const SortedJson& json) {
  if (json.is_number_unsigned() && json.get<uint64_t>() < kLargestSize) return json.get<int64_t>();
  throw std::invalid_argument(excerpt(json.dump()) + " is not a possible size");
}

Shape read_sizes(const SortedJson& json) {
  if (!json.is_array() || json.size() > kMostDimensions) {
    throw std::invalid_argument(excerpt(json.dump()) + " is not a short list of sizes");
  }
  Shape sizes;
  for (const SortedJson& size : json) sizes.push_back(read_size(size));
  return sizes;
}

Shape read_shape(const SortedJson& json) {
  Shape shape = read_sizes(json);
  double elements = 1;
  for (const int64_t size : shape) elements *= static_cast<double>(std::max<int64_t>(size, 1));
  if (elements < static_cast<double>(kLargestSize)) return shape;
  throw std::invalid_argument(shape_text(shape) + " is not a possible shape");
}

std::string read_file_name(const SortedJson& json) {
  auto name = json.get<std::string>();
  const auto is_odd = [](unsigned char letter) { return letter < ' ' || letter == '/'; };
  if (name.empty() || name == "." || name == ".." || name.size() > kLongestFileName ||
      std::ranges::any_of(name, is_odd)) {
    throw std::invalid_argument(excerpt(name) + " is not the name of a file in its own folder");
  }
  return name;
}

c10::ScalarType read_dtype(const SortedJson& json) {
  const auto name = json.get<std::string>();
  const auto* const found = std::ranges::find(kDtypes, name, &NamedDtype::first);
  if (found != kDtypes.end()) return found->second;
  throw std::invalid_argument(excerpt(name) + " is not a dtype that Braid knows");
}

std::string dtype_name(c10::ScalarType dtype) {
  const auto* const found = std::ranges::find(kDtypes, dtype, &NamedDtype::second);
  require(found != kDtypes.end(), "safetensors has no dtype ", dtype);
  return std::string(found->first);
}

}  // namespace braid
