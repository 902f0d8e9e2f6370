#include "runtime/hugging_face/import_weights.h"

#include <set>

#include "runtime/checkpoint/safetensors.h"
#include "runtime/checkpoint/untrusted_json.h"
#include "runtime/hugging_face/tensor_names.h"

namespace braid {
namespace {

constexpr int64_t kLargestHubIndex = 100'000'000;
constexpr int64_t kChunkBytes = 1 << 20;

struct FoundTensor {
  size_t file;
  SafetensorsFile::LocatedTensor located;
};

// By name, without the prefix that is missing if a model was saved without its head.
using FoundTensors = std::map<std::string, FoundTensor>;

std::string without_prefix(const std::string& name) {
  const bool has_one = name.starts_with("model.") || name.starts_with("transformer.");
  return has_one ? name.substr(name.find('.') + 1) : name;
}

// Older files hold these non-weight buffers.
bool is_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

// In transformers' order of preference.
TensorIndex list_files(const std::filesystem::path& folder) {
  const auto has = [&](const char* name) { return exists(symlink_status(folder / name)); };
  if (has(kHubWeightsName)) return {folder / kHubWeightsName, {{folder / kHubWeightsName}}};
  if (!has(kHubIndexName)) {
    const bool pickled = has("pytorch_model.bin") || has("pytorch_model.bin.index.json");
    throw InputError("'", folder.string(), "' has neither ", kHubWeightsName, " nor ",
                     kHubIndexName,
                     pickled ? ". Braid reads no pickles: load the model in transformers, and call "
                               "save_pretrained"
                             : ". For a model's shape with fresh weights, set model.config");
  }
  TensorIndex index{folder / kHubIndexName};
  std::set<std::string> names;
  const std::string text = InputFile(index.source).text(kLargestHubIndex);
  read_untrusted(index.source, text, [&](const SortedJson& json) {
    for (const SortedJson& name : json.at("weight_map")) names.insert(read_file_name(name));
  });
  for (const std::string& name : names) index.files.push_back({folder / name});
  return index;
}

FoundTensors read_headers(const TensorIndex& index) {
  FoundTensors found;
  for (size_t i = 0; i < index.files.size(); ++i) {
    const SafetensorsFile file{InputFile(index.files[i].path)};
    for (const auto& [name, located] : file.tensors()) {
      if (is_buffer(name) || found.emplace(without_prefix(name), FoundTensor{i, located}).second)
        continue;
      throw UnreadableFile(file.file().path(), "has ", excerpt(name), " a second time");
    }
  }
  return found;
}

bool are_identical(const FoundTensor& one, const FoundTensor& other, const TensorIndex& index) {
  const TensorEntry& entry = one.located.entry;
  if (entry.dtype != other.located.entry.dtype || entry.shape != other.located.entry.shape)
    return false;
  const InputFile one_file(index.files[one.file].path);
  const InputFile other_file(index.files[other.file].path);
  std::string one_chunk;
  std::string other_chunk;
  for (int64_t done = 0; done < entry.bytes() && one_chunk == other_chunk; done += kChunkBytes) {
    one_chunk.resize(std::min(kChunkBytes, entry.bytes() - done));
    other_chunk.resize(one_chunk.size());
    one_file.read(one.located.offset + done, one_chunk);
    other_file.read(other.located.offset + done, other_chunk);
  }
  return one_chunk == other_chunk;
}

// A tied embedding may be saved under either name, or both.
void drop_tied_head(FoundTensors& found, const std::string& table, const TensorIndex& index) {
  const auto head = found.extract(kHubHeadName);
  if (!head || found.emplace(table, head.mapped()).second) return;
  if (are_identical(head.mapped(), found.at(table), index)) return;
  throw UnreadableFile(index.source, "has an ", kHubHeadName,
                       " that is not the embedding, though config.json ties them. Set "
                       "tie_word_embeddings to false there");
}

void check_entry(const TensorEntry& entry, const HubTensor& wanted,
                 const std::filesystem::path& file) {
  if (entry.shape != wanted.stored_shape()) {
    throw UnreadableFile(file, "has ", entry.name, " as ", shape_text(entry.shape),
                         ", and config.json makes it ", shape_text(wanted.stored_shape()));
  }
  if (entry.dtype != c10::kFloat && entry.dtype != c10::kHalf && entry.dtype != c10::kBFloat16) {
    throw UnreadableFile(file, "has ", entry.name, " in ", dtype_name(entry.dtype),
                         ", and Braid reads weights in F32, F16 or BF16");
  }
}

void add_slices(StoredTensor& stored, const HubTensor& tensor, const FoundTensor& found) {
  const TensorEntry& entry = found.located.entry;
  for (const Interval range :
       cut_between_rows({0, product(entry.shape)}, entry.shape, kSliceElements)) {
    for (Box box : boxes_of(range, entry.shape)) {
      const int64_t first = box.offset(strides_of(entry.shape));
      if (tensor.transposed) std::ranges::reverse(box.sides);
      const int64_t section = tensor.box.sides.front().begin;
      box.sides.front() = {box.sides.front().begin + section, box.sides.front().end + section};
      stored.slices.push_back(
          {box, found.file, entry.name, entry.dtype, std::nullopt, first, tensor.transposed});
    }
  }
}

}  // namespace

TensorIndex index_hugging_face_weights(const std::filesystem::path& folder,
                                       const ModelConfig& model) {
  TensorIndex index = list_files(folder);
  FoundTensors found = read_headers(index);
  const std::vector<HubTensor> wanted = hub_tensors(model);
  if (Architecture(model, 1).tied)
    drop_tied_head(found, without_prefix(wanted.front().name), index);
  for (const HubTensor& tensor : wanted) {
    const auto match = found.extract(without_prefix(tensor.name));
    if (!match)
      throw UnreadableFile(index.source, "lacks ", tensor.name, ", which config.json calls for");
    check_entry(match.mapped().located.entry, tensor, index.files[match.mapped().file].path);
    StoredTensor& stored = index.tensors[weights_name(tensor.parameter)];
    stored.shape = tensor.whole;
    add_slices(stored, tensor, match.mapped());
  }
  if (found.empty()) return index;
  const FoundTensor& extra = found.begin()->second;
  throw UnreadableFile(index.files[extra.file].path, "has ", excerpt(extra.located.entry.name),
                       ", which is no part of the language model that config.json describes");
}

}  // namespace braid
