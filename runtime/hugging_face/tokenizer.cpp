#include "runtime/hugging_face/tokenizer.h"

#include <iomanip>

#include "runtime/hugging_face/model_config.h"
#include "utils/input_file.h"

namespace braid {
namespace {

constexpr const char* kTokenizerName = "tokenizer.json";
constexpr const char* kTokenizerConfigName = "tokenizer_config.json";
constexpr const char* kGenerationName = "generation_config.json";
constexpr const char* kTemplateName = "chat_template.jinja";
constexpr const char* kPlainTokenizerClass = "PreTrainedTokenizerFast";

// Byte-level tokenizers spell a byte as its own character if that is visible, and else as the next
// free one from U+0100.
SortedJson byte_vocabulary(int64_t vocab) {
  SortedJson tokens;
  int64_t next_free = 0x100;
  for (int64_t byte = 0; byte < std::min(vocab, Tokenizer::kByteValues); ++byte) {
    const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xa0 && byte != 0xad);
    const std::string escape = concat("\"\\u", std::hex, std::setfill('0'), std::setw(4),
                                      visible ? byte : next_free++, '"');
    tokens[Json::parse(escape).get<std::string>()] = byte;
  }
  return tokens;
}

}  // namespace

std::vector<std::string> Tokenizer::file_names() {
  return {kTokenizerName,       kTokenizerConfigName,      "tokenizer.model",   "vocab.json",
          "merges.txt",         "special_tokens_map.json", "added_tokens.json", kTemplateName,
          "chat_template.json", kGenerationName,           kModelConfigName};
}

Tokenizer Tokenizer::in_folder(const std::filesystem::path& folder) {
  Tokenizer tokenizer;
  for (const std::string& name : file_names()) {
    std::error_code ignored;
    if (!exists(symlink_status(folder / name, ignored))) continue;
    tokenizer.files[name] = InputFile(folder / name).text(kLargestFile);
    // No UnreadableFile, which would be taken for damage to the weights.
    if (name == kTokenizerName && !Json::accept(tokenizer.files[name]))
      throw InputError("'", (folder / name).string(),
                       "' is cut short, or is not JSON. Copy it again");
  }
  return tokenizer;
}

Tokenizer Tokenizer::chosen(const std::string& folder, std::string_view key, int64_t vocab) {
  Tokenizer tokenizer = in_folder(folder);
  if (!tokenizer.has_vocabulary()) {
    throw InputError(key, ": '", folder,
                     "' is not a folder with a tokenizer.json, a tokenizer.model or a vocab.json");
  }
  const int64_t tokens = std::ranges::count_if(
      tokenizer.vocabulary(), [](const auto& entry) { return entry.second.is_learned; });
  if (tokens <= vocab) return tokenizer;
  throw InputError(key, ": '", folder, "' has ", counted(tokens, "token"),
                   ", and model.vocab is only ", vocab);
}

Tokenizer Tokenizer::of_bytes(int64_t vocab) {
  const Json byte_level{{"type", "ByteLevel"},
                        {"add_prefix_space", false},
                        {"trim_offsets", false},
                        {"use_regex", false}};
  const Json tokenizer{
      {"version", "1.0"},
      {"added_tokens", Json::array()},
      {"pre_tokenizer", byte_level},
      {"decoder", byte_level},
      {"model",
       {{"type", "BPE"}, {"vocab", Json(byte_vocabulary(vocab))}, {"merges", Json::array()}}}};
  const Json config{{"tokenizer_class", kPlainTokenizerClass},
                    {"model_input_names", {"input_ids", "attention_mask"}},
                    {"clean_up_tokenization_spaces", false},
                    // A qwen2 model gets its own class whatever is named, and that would add these.
                    {"unk_token", nullptr},
                    {"eos_token", nullptr},
                    {"pad_token", nullptr}};
  return {{{kTokenizerName, json_text(tokenizer) + '\n'},
           {kTokenizerConfigName, json_text(config, 2) + '\n'}}};
}

Tokenizer::Vocabulary Tokenizer::vocabulary() const {
  const SortedJson whole = object_in(kTokenizerName);
  const SortedJson::json_pointer place("/model/vocab");
  const SortedJson learned = whole.contains(place) ? whole.at(place) : object_in("vocab.json");
  Vocabulary tokens;
  for (const auto& [text, value] : learned.items()) {
    // A unigram model has a list of [text, score], and the others an object of ids.
    const bool is_scored = value.is_array() && !value.empty() && value.front().is_string();
    if (is_scored) tokens.emplace(std::ssize(tokens), Token{value.front()});
    if (value.is_number_unsigned()) tokens[value] = {text};
  }
  for (const SortedJson& added : whole.value("added_tokens", SortedJson())) {
    if (!added.contains("id") || !added.at("id").is_number_unsigned()) continue;
    const SortedJson text = added.value("content", SortedJson());
    if (text.is_string()) tokens.emplace(added.at("id"), Token{text, false});
  }
  return tokens;
}

bool Tokenizer::has_vocabulary() const {
  return files.contains(kTokenizerName) || files.contains("tokenizer.model") ||
         files.contains("vocab.json");
}

void Tokenizer::adopt_chat_template(const Tokenizer& other) {
  const auto offered = other.files.find(kTemplateName);
  if (offered == other.files.end() || files.contains("chat_template.json")) return;
  if (object_in(kTokenizerConfigName).value("chat_template", SortedJson()).is_null())
    files.insert(*offered);
}

void Tokenizer::replace_chat_template(const Tokenizer& other) {
  const auto offered = other.files.find(kTemplateName);
  if (offered == other.files.end()) return;
  SortedJson settings = object_in(kTokenizerConfigName);
  const SortedJson in_settings = settings.value("chat_template", SortedJson());
  const auto own = files.find(kTemplateName);
  const auto is_offered = [&](const SortedJson& named) {
    return named.contains("template") && named.at("template") == offered->second;
  };
  const bool has_it = own != files.end() ? own->second == offered->second
                                         : in_settings == offered->second ||
                                               std::ranges::any_of(in_settings, is_offered);
  if (has_it) return;
  files[kTemplateName] = offered->second;
  files.erase("chat_template.json");
  if (settings.erase("chat_template") > 0) files[kTokenizerConfigName] = settings.dump(2) + '\n';
}

bool Tokenizer::is_of_bytes(int64_t vocab) const {
  constexpr size_t kLargestOfBytes = 1 << 16;  // spares the parsing of all others
  const auto file = files.find(kTokenizerName);
  if (file == files.end() || file->second.size() > kLargestOfBytes) return false;
  const SortedJson tokenizer = object_in(kTokenizerName);
  const SortedJson::json_pointer tokens("/model/vocab");
  return tokenizer.contains(tokens) && tokenizer.at(tokens) == byte_vocabulary(vocab);
}

SortedJson Tokenizer::object_in(const std::string& name) const {
  const auto file = files.find(name);
  if (file == files.end() || json_flaw(file->second)) return SortedJson::object();
  const SortedJson json = SortedJson::parse(file->second, nullptr, true, /*ignore_comments=*/true);
  return json.is_object() ? json : SortedJson::object();
}

std::vector<int64_t> Tokenizer::special_tokens(const std::string& key) const {
  std::vector<int64_t> tokens;
  const SortedJson usual = object_in(kModelConfigName).value(key, SortedJson());
  // Iterating over a lone number gives that number.
  for (const SortedJson& token : object_in(kGenerationName).value(key, usual)) {
    if (token.is_number_unsigned()) tokens.push_back(token);
  }
  return tokens;
}

std::map<std::string, std::string> Tokenizer::files_for(const std::string& model_type) const {
  std::map<std::string, std::string> exported = files;
  // transformers would make an empty tokenizer of the settings alone.
  std::erase_if(exported, [&](const auto& file) {
    return file.first == kModelConfigName || (!has_vocabulary() && file.first != kGenerationName);
  });
  // Where no class is named, transformers goes by the model's type, which may now be another.
  SortedJson config = object_in(kTokenizerConfigName);
  const SortedJson origin = object_in(kModelConfigName).value("model_type", SortedJson());
  const bool is_unread =
      files.contains(kTokenizerConfigName) && json_flaw(files.at(kTokenizerConfigName));
  if (has_vocabulary() && !is_unread && !config.contains("tokenizer_class") &&
      origin != model_type) {
    config["tokenizer_class"] = origin == "gpt2" ? "GPT2Tokenizer" : kPlainTokenizerClass;
    exported[kTokenizerConfigName] = config.dump(2) + '\n';
  }
  return exported;
}

}  // namespace braid
