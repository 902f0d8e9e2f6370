#include "runtime/hugging_face/import_weights.h"

#include <set>

#include "runtime/checkpoint/safetensors.h"
#include "runtime/checkpoint/untrusted_json.h"
#include "runtime/hugging_face/block_fp8.h"
#include "runtime/hugging_face/model_config.h"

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

FoundTensors read_headers(const TensorIndex& index, const std::optional<Wrapper>& wrapper) {
  FoundTensors found;
  for (size_t i = 0; i < index.files.size(); ++i) {
    const SafetensorsFile file{InputFile(index.files[i].path)};
    for (const auto& [name, located] : file.tensors()) {
      const std::string plain = without_prefix(wrapper ? unwrapped_name(name, *wrapper) : name);
      if (is_buffer(name) || found.emplace(plain, FoundTensor{i, located}).second) continue;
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

void check_shape(const TensorInFile& found, const Shape& wanted) {
  const TensorEntry& entry = found.located.entry;
  if (entry.shape == wanted) return;
  throw UnreadableFile(found.file, "has ", entry.name, " as ", shape_text(entry.shape),
                       ", and config.json makes it ", shape_text(wanted));
}

void check_floats(const TensorInFile& found, const Shape& wanted) {
  check_shape(found, wanted);
  const TensorEntry& entry = found.located.entry;
  if (entry.dtype != c10::kFloat && entry.dtype != c10::kHalf && entry.dtype != c10::kBFloat16) {
    throw UnreadableFile(found.file, "has ", entry.name, " in ", dtype_name(entry.dtype),
                         ", and Braid reads weights in F32, F16 or BF16, or matrices in F8_E4M3 "
                         "with the block scales of a quantization_config");
  }
}

// `matrices` is [experts, inputs, outputs].
void check_mxfp4(const TensorInFile& blocks, const TensorInFile& scales, const Shape& matrices) {
  const int64_t per_row = divide_up(matrices[1], kMxfp4Block);
  check_shape(blocks, {matrices[0], matrices[2], per_row, kMxfp4Block / 2});
  check_shape(scales, {matrices[0], matrices[2], per_row});
  for (const auto& [file, located] : {blocks, scales}) {
    if (located.entry.dtype == c10::kByte && matrices[1] % kMxfp4Block == 0) continue;
    throw UnreadableFile(file, "has ", located.entry.name,
                         ", which is not MXFP4: U8, in whole blocks of ", kMxfp4Block);
  }
}

// `row` is where the entry starts in the stored tensor.
void add_slices(StoredTensor& stored, const FoundTensor& found, int64_t row, bool transposed) {
  const TensorEntry& entry = found.located.entry;
  for (const Interval range :
       cut_between_rows({0, product(entry.shape)}, entry.shape, kSliceElements)) {
    for (Box box : boxes_of(range, entry.shape)) {
      const int64_t first = box.offset(strides_of(entry.shape));
      if (transposed) std::ranges::reverse(box.sides);
      if (row > 0) box.sides.front() = {box.sides.front().begin + row, box.sides.front().end + row};
      stored.slices.push_back(
          {box, found.file, entry.name, entry.dtype, std::nullopt, first, transposed});
    }
  }
}

class WeightsImporter {
 public:
  WeightsImporter(const std::filesystem::path& folder, const ModelConfig& model)
      : model_(model),
        index_(list_files(folder)),
        found_(read_headers(index_, model.family->wrapper)),
        fp8_block_(import_config(folder, "model.pretrained").fp8_block) {}

  TensorIndex run() {
    const std::vector<HubForms> wanted = hub_forms(model_);
    if (Architecture(model_, 1).tied)
      drop_tied_head(found_, without_prefix(wanted.front().front().front().name), index_);
    for (const HubForms& forms : wanted) {
      const auto is_there = [&](const auto& form) { return has(form.front().name); };
      const auto form = std::ranges::find_if(forms, is_there);
      add_parameter(form != forms.end() ? *form : forms.front());
    }
    for (const auto& [name, found] : found_) carry(found);
    return index_;
  }

 private:
  bool has(const std::string& name) const { return found_.contains(without_prefix(name)); }

  FoundTensor take(const std::string& name) {
    const auto match = found_.extract(without_prefix(name));
    if (!match)
      throw UnreadableFile(index_.source, "lacks ", name, ", which config.json calls for");
    return match.mapped();
  }

  TensorInFile in_file(const FoundTensor& found) const {
    return {index_.files[found.file].path, found.located};
  }

  void add_parameter(const std::vector<HubTensor>& tensors) {
    const auto has_scales = [&](const HubTensor& tensor) {
      return tensor.stored_shape().size() == 2 && has(tensor.name + kBlockScalesSuffix);
    };
    if (std::ranges::none_of(tensors, has_scales) || !fp8_block_) {
      for (const HubTensor& tensor : tensors) add(tensor);
      return;
    }
    const BlockSize block = *fp8_block_;
    std::vector<StoredMatrix> matrices;
    matrices.reserve(tensors.size());
    for (const HubTensor& tensor : tensors) matrices.push_back(take_matrix(tensor, block));
    index_.tensors[weights_name(tensors.front().parameter)] = {
        .shape = tensors.front().whole, .derive = block_fp8_reader(std::move(matrices), block)};
  }

  StoredMatrix take_matrix(const HubTensor& tensor, BlockSize block) {
    StoredMatrix matrix{tensor.box, tensor.transposed, in_file(take(tensor.name))};
    const Shape shape = tensor.stored_shape();
    if (matrix.values.located.entry.dtype != c10::kFloat8_e4m3fn) {
      check_floats(matrix.values, shape);
      return matrix;
    }
    check_shape(matrix.values, shape);
    matrix.scales = in_file(take(tensor.name + kBlockScalesSuffix));
    check_floats(*matrix.scales, {divide_up(shape[0], block[0]), divide_up(shape[1], block[1])});
    return matrix;
  }

  void add(const HubTensor& tensor) {
    StoredTensor& stored = index_.tensors[weights_name(tensor.parameter)];
    stored.shape = tensor.whole;
    const Shape shape = tensor.stored_shape();
    if (model_.family->interleaves_experts && shape.size() == 3 && has(tensor.name + "_blocks")) {
      const TensorInFile blocks = in_file(take(tensor.name + "_blocks"));
      const TensorInFile scales = in_file(take(tensor.name + "_scales"));
      check_mxfp4(blocks, scales, shape);
      stored.derive = stacked_experts_reader(tensor, blocks, scales);
      return;
    }
    const FoundTensor found = take(tensor.name);
    check_floats(in_file(found), shape);
    if (tensor.experts > 0) {
      stored.derive = stacked_experts_reader(tensor, in_file(found), {});
    } else {
      add_slices(stored, found, tensor.box.sides.front().begin, tensor.transposed);
    }
  }

  void carry(const FoundTensor& found) {
    const TensorEntry& entry = found.located.entry;
    const std::optional<Wrapper>& wrapper = model_.family->wrapper;
    if (!(wrapper && is_carried(entry.name, *wrapper)) && !is_of_mtp(entry.name, model_)) {
      throw UnreadableFile(in_file(found).file, "has ", excerpt(entry.name),
                           ", which is no part of the language model that config.json describes");
    }
    StoredTensor& stored = index_.tensors[carried_name(entry.name)];
    stored = {.shape = entry.shape, .dtype = entry.dtype};
    add_slices(stored, found, 0, /*transposed=*/false);
  }

  const ModelConfig& model_;
  TensorIndex index_;
  FoundTensors found_;
  std::optional<BlockSize> fp8_block_;
};

}  // namespace

std::vector<TensorEntry> carried_tensors(const TensorIndex& index) {
  const std::string prefix = carried_name("");
  std::vector<TensorEntry> entries;
  for (const auto& [name, tensor] : index.tensors) {
    if (name.starts_with(prefix))
      entries.push_back({name.substr(prefix.size()), tensor.dtype, tensor.shape});
  }
  return entries;
}

std::vector<std::string> carried_modules(const TensorIndex& index) {
  std::set<std::string> modules;
  for (const TensorEntry& entry : carried_tensors(index)) {
    size_t begin = 0;
    for (const std::string_view outer : {"model.", "layers."}) {
      if (std::string_view(entry.name).substr(begin).starts_with(outer)) begin += outer.size();
    }
    modules.insert(entry.name.substr(0, entry.name.find('.', begin)));
  }
  return {modules.begin(), modules.end()};
}

TensorIndex index_hugging_face_weights(const std::filesystem::path& folder,
                                       const ModelConfig& model) {
  return WeightsImporter(folder, model).run();
}

}  // namespace braid
