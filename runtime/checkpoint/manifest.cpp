#include "runtime/checkpoint/manifest.h"

#include <random>

#include "runtime/checkpoint/safetensors.h"
#include "runtime/checkpoint/untrusted_json.h"
#include "utils/checksum.h"
#include "utils/hash.h"
#include "utils/output_file.h"

namespace braid {
namespace {

constexpr const char* kFormatName = "braid-checkpoint";
constexpr int64_t kMaxManifestBytes = 256 << 20;

// Sorted and compact, so that the checksum survives reformatting.
std::string canonical_text(const SortedJson& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, SortedJson::error_handler_t::replace);
}

SortedJson index_json(const TensorIndex& index) {
  SortedJson json{{"shards", SortedJson::object()}, {"tensors", SortedJson::object()}};
  for (const StoredFile& file : index.files) {
    const StoredFile::Integrity integrity = file.integrity.value_or(StoredFile::Integrity());
    json["shards"][file.path.filename()] = {{"bytes", integrity.bytes},
                                            {"header_checksum", integrity.header_checksum}};
  }
  for (const auto& [name, tensor] : index.tensors) {
    SortedJson& entry = json["tensors"][name];
    entry = {{"dtype", dtype_name(tensor.slices.at(0).dtype)}, {"shape", tensor.shape}};
    for (const StoredSlice& slice : tensor.slices) {
      entry["slices"].push_back({{"shard", index.files.at(slice.file).path.filename()},
                                 {"start", slice.box.start()},
                                 {"shape", slice.box.shape()},
                                 {"checksum", slice.checksum.value_or("")}});
    }
  }
  return json;
}

Box read_box(const SortedJson& slice, const std::string& name, const Shape& whole) {
  const Shape start = read_sizes(slice.at("start"));
  const Shape shape = read_shape(slice.at("shape"));
  Box box;
  for (size_t i = 0; i < std::min(start.size(), shape.size()); ++i)
    box.sides.push_back({start[i], start[i] + shape[i]});
  if (start.size() == whole.size() && shape.size() == whole.size() &&
      box.intersect(Box::whole(whole)) == box && box.volume() <= kSliceElements) {
    return box;
  }
  throw std::invalid_argument(concat(excerpt(name), ", which is ", shape_text(whole),
                                     ", cannot have a slice of ", shape_text(shape), " at ",
                                     shape_text(start)));
}

void add_index_json(TensorIndex& index, const SortedJson& json) {
  std::map<std::string, size_t> places;
  for (const auto& [name, shard] : json.at("shards").items()) {
    places[name] = index.files.size();
    index.files.push_back({index.source.parent_path() / read_file_name(name),
                           {{read_size(shard.at("bytes")), shard.at("header_checksum")}}});
  }
  for (const auto& [name, entry] : json.at("tensors").items()) {
    StoredTensor& tensor = index.tensors[name];
    tensor.shape = read_shape(entry.at("shape"));
    const c10::ScalarType dtype = dtype_named(entry.at("dtype"));
    for (const SortedJson& slice : entry.at("slices")) {
      const Box box = read_box(slice, name, tensor.shape);
      const auto place = places.find(read_file_name(slice.at("shard")));
      require(place != places.end(), "a slice is in a shard that is not listed");
      tensor.slices.push_back({box, place->second, slice_key(name, box), dtype,
                               slice.at("checksum").get<std::string>()});
    }
  }
}

// A randomized, linear-time tiling test. A box hashes to the product over its sides of h(end) -
// h(begin), and the hashes add up to the tensor's only if each element is covered once.
bool slices_tile(const StoredTensor& tensor, uint64_t key) {
  const auto hash_of = [&](const Box& box) {
    uint64_t product = 1;
    for (size_t i = 0; i < box.sides.size(); ++i)
      product *= random_bits(key + i, box.sides[i].end) - random_bits(key + i, box.sides[i].begin);
    return product;
  };
  uint64_t sum = 0;
  for (const StoredSlice& slice : tensor.slices) sum += hash_of(slice.box);
  return sum == hash_of(Box::whole(tensor.shape));
}

// Also bounds each tensor by its files' sizes, which are checked before it is allocated.
void check_coverage(const TensorIndex& index) {
  const uint64_t key = std::random_device()();
  std::vector<int64_t> bytes(index.files.size());
  for (const auto& [name, tensor] : index.tensors) {
    int64_t elements = 0;
    for (const StoredSlice& slice : tensor.slices) {
      elements += slice.box.volume();
      bytes[slice.file] += slice.box.volume() * static_cast<int64_t>(c10::elementSize(slice.dtype));
    }
    require(elements == product(tensor.shape), "the slices of ", excerpt(name), " have ",
            counted(elements, "element"), ", and its shape is ", shape_text(tensor.shape));
    require(slices_tile(tensor, key), "the slices of ", excerpt(name), " overlap");
  }
  for (size_t i = 0; i < bytes.size(); ++i) {
    const StoredFile& file = index.files[i];
    require(file.integrity && bytes[i] <= file.integrity->bytes, file.path.filename(),
            " is too small for its slices");
  }
}

}  // namespace

Manifest read_manifest(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kManifestName;
  return read_untrusted(path, InputFile(path).text(kMaxManifestBytes), [&](SortedJson& json) {
    require(json.at("format") == kFormatName, "its format is not ", kFormatName);
    const int64_t version = read_size(json.at("version"));
    if (version > kCheckpointVersion) {
      throw InputError("'", path.string(), "' is of version ", version,
                       ", which a newer Braid wrote; this one reads up to version ",
                       kCheckpointVersion,
                       ". Upgrade Braid, or move that checkpoint out of the run");
    }
    Manifest manifest{read_size(json.at("step")),
                      read_small_json(json.at("config")),
                      read_small_json(json.at("state")),
                      {path}};
    add_index_json(manifest.index, json);
    check_coverage(manifest.index);
    const SortedJson checksum = json.at("checksum");
    json.erase("checksum");
    require(checksum == checksum_of(canonical_text(json)), "it fails its checksum");
    return manifest;
  });
}

void write_manifest(const std::filesystem::path& folder, const Manifest& manifest) {
  check_coverage(manifest.index);
  SortedJson json = index_json(manifest.index);
  json.update({{"format", kFormatName},
               {"version", kCheckpointVersion},
               {"step", manifest.step},
               {"config", SortedJson(manifest.config)},
               {"state", SortedJson(manifest.state)}});
  json["checksum"] = checksum_of(canonical_text(json));
  const std::string text = canonical_text(json) + '\n';
  require(std::ssize(text) <= kMaxManifestBytes, "the manifest is too large to be read again");
  write_new_file(folder / kManifestName, text);
}

std::string slice_key(const std::string& tensor, const Box& box) {
  std::vector<std::string> sides;
  sides.reserve(box.sides.size());
  for (const Interval side : box.sides)
    sides.push_back(std::to_string(side.begin) + ':' + std::to_string(side.end));
  return tensor + '[' + join(sides, ",") + ']';
}

std::string index_text(const TensorIndex& index) { return canonical_text(index_json(index)); }

void add_index_text(TensorIndex& index, const std::string& text) {
  add_index_json(index, SortedJson::parse(text));
}

}  // namespace braid
