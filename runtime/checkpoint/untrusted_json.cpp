#include "runtime/checkpoint/untrusted_json.h"

namespace braid {
namespace {

constexpr uint64_t kLargestSize = uint64_t{1} << 56;
constexpr size_t kMaxDimensions = 16;
constexpr size_t kLongestFileName = 255;

}  // namespace

int64_t read_size(const SortedJson& json) {
  if (json.is_number_unsigned() && json.get<uint64_t>() < kLargestSize) return json.get<int64_t>();
  throw std::invalid_argument(excerpt(json.dump()) + " is not a possible size");
}

Shape read_sizes(const SortedJson& json) {
  if (!json.is_array() || json.size() > kMaxDimensions)
    throw std::invalid_argument(excerpt(json.dump()) + " is not a short list of sizes");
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

Json read_small_json(const SortedJson& json) {
  const std::optional<std::string> problem = json_error(json.dump(), kMaxOrderedKeys);
  require(!problem, problem.value_or(""));
  return json;
}

}  // namespace braid
