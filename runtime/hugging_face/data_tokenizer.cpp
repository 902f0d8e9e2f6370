#include "runtime/hugging_face/data_tokenizer.h"

#include <map>
#include <ranges>

namespace braid {
namespace {

struct PreparedPair {
  const Corpus* corpus;
  const TokenFile* file;
  const DataMetadata* metadata;

  bool has_its_tokenizer() const {
    std::error_code ignored;
    return std::filesystem::is_directory(metadata->tokenizer_folder, ignored);
  }
  Tokenizer tokenizer() const { return Tokenizer::in_folder(metadata->tokenizer_folder); }
  std::string text() const {
    return concat(corpus->subject(), " was made with the tokenizer ", metadata->tokenizer_name);
  }
};

// One pair per vocabulary, preferring one that has its tokenizer folder and a loss mask.
std::vector<PreparedPair> prepared_pairs(const Datasets& data) {
  std::map<std::string, size_t> places;
  std::vector<PreparedPair> pairs;
  for (const Corpus& corpus : data.corpora()) {
    for (const TokenFile& file : corpus.files()) {
      const std::optional<DataMetadata>& metadata = file.data().metadata;
      if (!metadata) continue;
      const auto [place, is_new] = places.emplace(metadata->vocabulary_digest, pairs.size());
      const PreparedPair pair{&corpus, &file, &*metadata};
      if (is_new) pairs.push_back(pair);
      PreparedPair& chosen = pairs[place->second];
      const bool is_better =
          metadata->has_mask && !chosen.metadata->has_mask && pair.has_its_tokenizer();
      if (is_better || !chosen.has_its_tokenizer()) chosen = pair;
    }
  }
  return pairs;
}

const Corpus* first_in_format(const Datasets& data, DataFormat format) {
  const auto found = std::ranges::find(data.corpora(), format, &Corpus::format);
  return found != data.corpora().end() ? &*found : nullptr;
}

// The pairs' largest tokenizer; or the byte tokenizer, if all data is text; or else none.
Tokenizer tokenizer_of(const Datasets& data, std::optional<int64_t> fresh_vocab) {
  std::optional<PreparedPair> largest;
  for (const PreparedPair& pair : prepared_pairs(data)) {
    const int64_t size = largest ? largest->metadata->vocabulary_size : 0;
    if (pair.has_its_tokenizer() && pair.metadata->vocabulary_size > size) largest = pair;
  }
  if (largest) return largest->tokenizer();
  const auto texts = std::ranges::count(data.corpora(), DataFormat::text, &Corpus::format);
  const bool is_bytes = fresh_vocab && texts == std::ssize(data.corpora());
  return is_bytes ? Tokenizer::of_bytes(*fresh_vocab) : Tokenizer();
}

// The training files that have metadata and a loss mask.
std::vector<PreparedPair> conversations_in(const Datasets& data) {
  std::vector<PreparedPair> found;
  for (size_t i = 0; i < data.training().sources.size(); ++i) {
    if (data.training().blend.share_of(i) == 0) continue;
    const Corpus& corpus = data.training().sources[i].samples->corpus();
    for (const TokenFile& file : corpus.files()) {
      const std::optional<DataMetadata>& metadata = file.data().metadata;
      if (metadata && metadata->has_mask) found.push_back({&corpus, &file, &*metadata});
    }
  }
  return found;
}

// One tokenizer per distinct chat template in the conversations, in order.
std::vector<std::pair<PreparedPair, Tokenizer>> templates_in(const Datasets& data) {
  constexpr size_t kMaxCompared = 16;
  std::vector<std::pair<PreparedPair, Tokenizer>> found;
  for (const PreparedPair& pair : conversations_in(data) | std::views::take(kMaxCompared)) {
    Tokenizer tokenizer = pair.tokenizer();
    const std::string text = tokenizer.chat_templates();
    const auto has_it = [&](const auto& known) { return known.second.chat_templates() == text; };
    if (!text.empty() && std::ranges::none_of(found, has_it))
      found.emplace_back(pair, std::move(tokenizer));
  }
  return found;
}

// For metadata with no stop tokens: the added tokens that end the file's first answers.
std::vector<int64_t> first_answers_ends(const TokenFile& file, const Tokenizer& tokenizer) {
  constexpr int64_t kMaxScanned = 1 << 20;
  std::vector<int64_t> labels(std::min(file.size(), kMaxScanned));
  file.read(0, labels);
  file.mask(0, labels);
  if (std::ssize(labels) == file.size()) labels.push_back(kMaskedLabel);
  const SortedJson added = tokenizer.pipeline().value("added_tokens", SortedJson());
  std::vector<int64_t> ends;
  for (size_t i = 0; i + 1 < labels.size(); ++i) {
    if (labels[i] == kMaskedLabel || labels[i + 1] != kMaskedLabel ||
        std::ranges::count(ends, labels[i]) > 0)
      continue;
    const auto is_it = [&](const SortedJson& token) {
      return token.contains("id") && token.at("id") == labels[i];
    };
    if (std::any_of(added.begin(), added.end(), is_it)) ends.push_back(labels[i]);
  }
  return ends;
}

// The data may use another end-of-text token than the model did.
void add_end_of_texts(Tokenizer& tokenizer, const Tokenizer& of_data, const Datasets& data) {
  const auto has_texts = [](const SampleOrder::Source& source) {
    const std::optional<DataMetadata>& metadata =
        source.samples->corpus().files().front().data().metadata;
    return metadata && !metadata->has_mask;
  };
  if (std::ranges::none_of(data.training().sources, has_texts)) return;
  for (const int64_t end : of_data.special_tokens("eos_token_id")) {
    if (std::ranges::count(tokenizer.special_tokens("eos_token_id"), end) == 0)
      tokenizer.add_stop_tokens({end});
  }
}

}  // namespace

Tokenizer tokenizer_of_run(const Tokenizer& weights, const Tokenizer& chosen, const Datasets& data,
                           std::optional<int64_t> fresh_vocab) {
  const Tokenizer of_data = tokenizer_of(data, fresh_vocab);
  Tokenizer tokenizer = weights;
  if (chosen.has_vocabulary()) {
    tokenizer.replace_vocabulary(chosen);
    if (!fresh_vocab) tokenizer.take_added_tokens(weights);
    if (!tokenizer.stop_tokens().empty()) tokenizer.replace_chat_template(weights);
  } else if (fresh_vocab || !tokenizer.has_vocabulary()) {
    tokenizer.replace_vocabulary(of_data);
  }
  tokenizer.take_added_tokens(of_data);
  // Keep the chat template that the model was trained with.
  if (const auto templates = templates_in(data); !templates.empty())
    tokenizer.replace_chat_template(templates.front().second);
  tokenizer.adopt_chat_template(of_data);
  add_end_of_texts(tokenizer, of_data, data);
  const std::vector<PreparedPair> conversations = conversations_in(data);
  for (const PreparedPair& pair : std::views::reverse(conversations)) {
    const std::optional<std::vector<int64_t>>& listed = pair.metadata->stop_tokens;
    tokenizer.add_stop_tokens(listed ? *listed : first_answers_ends(*pair.file, tokenizer));
  }
  return tokenizer;
}

void check_tokenizer(const Datasets& data, const Tokenizer& model) {
  const std::vector<PreparedPair> pairs = prepared_pairs(data);
  for (size_t i = 1; i < pairs.size(); ++i) {
    const std::optional<std::string> how =
        pairs[0].has_its_tokenizer() && pairs[i].has_its_tokenizer()
            ? pairs[0].tokenizer().conflict_with(pairs[i].tokenizer())
            : "their digests differ";
    if (!how) continue;
    throw InputError(pairs[0].text(), ", but ", pairs[i].text(),
                     ", which has another vocabulary: ", *how,
                     ". Run prepare_data.py on all the data with one --tokenizer");
  }
  for (const PreparedPair& pair : pairs) {
    if (const std::optional<std::string> how = pair.tokenizer().conflict_with(model)) {
      const char* remedy =
          pair.corpus->raw_files().empty()
              ? "Give the raw files instead, or run prepare_data.py again with the "
                "model as --tokenizer"
              : "Remove model.tokenizer, or give data.special_tokens in the order "
                "that the model has them";
      throw InputError(pair.text(), ", which is not the model's: ", *how, ". ", remedy);
    }
  }
}

std::vector<std::string> tokenizer_warnings(const Datasets& data, const Tokenizer& model,
                                            int64_t vocab) {
  std::vector<std::string> warnings;
  const Corpus* text = first_in_format(data, DataFormat::text);
  if (text != nullptr && !model.is_of_bytes(vocab)) {
    warnings.push_back(concat(text->subject(), " is read as a token for each byte, ",
                              model.has_vocabulary()
                                  ? "and not through the model's tokenizer, for its \"format\""
                                  : "since there is no tokenizer; model.tokenizer can give one"));
  }
  if (const auto templates = templates_in(data); templates.size() > 1) {
    warnings.push_back(
        concat(templates[1].first.corpus->subject(), " has another chat template than ",
               templates[0].first.corpus->subject(), ", whose template the model carries"));
  }
  if (!model.has_vocabulary()) return warnings;
  for (const PreparedPair& pair : prepared_pairs(data)) {
    if (pair.has_its_tokenizer()) continue;
    warnings.push_back(concat(pair.text(), ", which cannot be compared with the model's, since '",
                              pair.metadata->tokenizer_folder, "' is missing"));
  }
  const auto check_shards = [&](DataFormat format, int64_t id, std::string_view token,
                                const char* name) {
    const Corpus* shards = first_in_format(data, format);
    if (shards == nullptr || model.vocabulary()[id].text == token) return;
    warnings.push_back(concat(shards->subject(), " has llm.c's header for ", name,
                              "'s tokens, and the model's tokenizer is another"));
  };
  check_shards(DataFormat::gpt2_shard, kGpt2EndOfText, "<|endoftext|>", "GPT-2");
  check_shards(DataFormat::llama3_shard, kLlama3BeginOfText, "<|begin_of_text|>", "Llama 3");
  return warnings;
}

}  // namespace braid
