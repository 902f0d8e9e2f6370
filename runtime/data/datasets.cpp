#include "runtime/data/datasets.h"

#include <map>

#include "utils/hash.h"
#include "utils/partition.h"

namespace braid {
namespace {

constexpr size_t kMaxNotices = 8;

SampleOptions sample_options_of(const Corpus& corpus, const DataConfig& config) {
  const SampleOptions options{
      config.sequence_length,
      config.packing.value_or(corpus.has_mask() ? Packing::whole : Packing::stream),
      config.isolate_documents.value_or(corpus.has_mask())};
  const bool is_whole = options.packing == Packing::whole;
  if (corpus.marks_documents() || (!is_whole && !options.isolates_documents)) return options;
  throw InputError(corpus.subject(), " has no index, so ",
                   is_whole ? "data.packing=whole" : "data.isolate_documents",
                   " cannot tell where its documents end. Set model.end_of_text to the token that "
                   "ends them, or tokenize the data with prepare_data.py");
}

void check_fits_loss(const Corpus& corpus, const DataConfig& config) {
  if (corpus.has_preference_pairs() == config.takes_pairs) return;
  if (!config.takes_pairs)
    throw InputError(corpus.subject(),
                     " has preference pairs, and train.loss is next_token. Set train.loss=dpo");
  throw InputError(
      corpus.subject(),
      " has no preference pairs, and train.loss is dpo. Give records with "
      R"("prompt", "chosen" and "rejected", as they are or from prepare_data.py --pairs, or set train.loss=next_token)");
}

using FirstUses = std::map<std::string, const Corpus*>;  // by a file's fingerprint or real path

std::optional<std::string> overlap_of(const Corpus& corpus, FirstUses& uses) {
  std::optional<std::string> overlap;
  const auto use = [&](const std::string& identity, const std::string& path) {
    const Corpus* first = uses.emplace(identity, &corpus).first->second;
    if (first == &corpus) return;
    overlap =
        concat(corpus.subject(), " repeats data from ", first->subject(), ", in '", path, "'");
  };
  for (const TokenFile& file : corpus.files()) {
    if (file.size() > 0) use(file.fingerprint(), corpus.name_of(file));
  }
  for (const std::string& path : corpus.raw_files())
    use(std::filesystem::weakly_canonical(path), path);
  return overlap;
}

std::optional<std::string> mask_warning(const Corpus& corpus, const DataConfig& config) {
  const SampleOptions options = sample_options_of(corpus, config);
  const bool cuts = options.packing == Packing::stream;
  if (!corpus.has_mask() || (!cuts && options.isolates_documents)) return {};
  return concat(corpus.subject(), " has a loss mask, but its records ",
                cuts ? "are cut, for data.packing=stream"
                     : "see each other, for data.isolate_documents=false");
}

// Refuses raw-data keys that would be ignored.
void check_raw_data_keys(const DataConfig& config) {
  const auto is_raw = [](const DataEntry& entry) { return entry.prepared.has_value(); };
  if (std::ranges::any_of(config.train, is_raw) || std::ranges::any_of(config.validation, is_raw))
    return;
  for (const auto& [key, is_set] :
       {std::pair{"data.chat_template", config.chat_template.has_value()},
        {"data.special_tokens", !config.special_tokens.empty()},
        {"data.end_of_text", config.end_of_text.has_value()}}) {
    if (!is_set) continue;
    throw InputError(key,
                     " is for raw data under a tokenizer, and this data is tokens or is read "
                     "as bytes. Remove it, or set model.tokenizer and give the raw files");
  }
}

// The token offsets at which the training and validation splits end.
std::pair<int64_t, int64_t> split_ends(const Corpus& corpus, const DataConfig& config) {
  if (!config.validation.empty()) return {corpus.size(), corpus.size()};
  const auto [training, validation, unread] = config.split.parts;
  const bool is_whole = sample_options_of(corpus, config).packing == Packing::whole;
  const auto end_of = [&, all = training + validation + unread](double share) {
    const int64_t point = corpus.split_point(share / all);
    return is_whole ? corpus.next_document_start(point) : point;
  };
  return {end_of(training), end_of(training + validation)};
}

// `purpose` is empty if the samples span their whole corpus.
std::string too_short_text(const Samples& samples, const DataConfig& config,
                           std::string_view purpose) {
  const Corpus& corpus = samples.corpus();
  if (corpus.has_preference_pairs()) {
    return samples.dropped().value_or(
               concat(corpus.subject(), " has ", counted(corpus.sequences() / 2, "pair"),
                      ", of which data.split (", config.split.text(), ") leaves none")) +
           (purpose.empty() ? ""
                            : concat(samples.dropped() ? ". None is left" : "", " for ", purpose));
  }
  const std::string size =
      counted(corpus.size(), "token") +
      (corpus.sequences() > 0 ? " in " + counted(corpus.sequences(), "document") : "");
  return concat(corpus.subject(), " is too short. ",
                purpose.empty()
                    ? "It has " + size
                    : concat("Of its ", size, ", data.split (", config.split.text(), ") leaves ",
                             with_commas(samples.token_count()), " for ", purpose),
                samples.options().packing == Packing::whole
                    ? ""
                    : ", and one sample takes data.sequence_length + 1 = " +
                          with_commas(config.sequence_length + 1));
}

std::string_view too_short_advice(const Samples& samples) {
  const Corpus& corpus = samples.corpus();
  if (corpus.has_preference_pairs())
    return samples.dropped() ? ". Raise data.sequence_length, or give more pairs"
                             : ". Give more pairs";
  const bool has_no_document = samples.token_count() == 0 && corpus.sequences() > 1;
  return has_no_document ? ". The split falls between documents, so give more of them"
                         : ". Give more data or a shorter data.sequence_length";
}

// Without weights, a source's share is its sample count. An empty source gets none.
Blend blend_of(const std::vector<SampleOrder::Source>& sources, const DataConfig& config,
               bool interleaves) {
  std::vector<int64_t> counts;
  std::vector<double> weights;
  for (size_t i = 0; i < sources.size(); ++i) {
    counts.push_back(sources[i].samples->count());
    weights.push_back(counts[i] > 0 ? config.train[i].weight.value_or(0) : 0);
  }
  if (config.train.front().weight) return Blend::weighted(weights);
  return {prefix_sum_inc(counts), interleaves};
}

uint64_t fingerprint_of(const Corpus& corpus, uint64_t key) {
  for (const TokenFile& file : corpus.files()) key = named_key(key, file.fingerprint());
  return key;
}

}  // namespace

uint64_t ValidationSet::fingerprint() const {
  uint64_t key = 0;
  for (size_t i = 0; i < order.sources.size(); ++i) {
    if (order.blend.share_of(i) == 0) continue;
    const Samples& samples = *order.sources[i].samples;
    const auto [length, packing, isolates] = samples.options();
    key = named_key(fingerprint_of(samples.corpus(), key),
                    concat(order.blend.share_of(i), ' ', samples.pieces_of(0).front().begin, ' ',
                           length, ' ', packing == Packing::whole, ' ', isolates));
  }
  return key;
}

Datasets::Datasets(const DataConfig& config, VocabInfo vocab_info) {
  split_training_entries(config, vocab_info);
  for (const DataEntry& entry : config.validation) {
    const Corpus& corpus = corpora_.emplace_back(entry, "data.validation", vocab_info);
    check_fits_loss(corpus, config);
    const Samples& samples = cut(corpus, {0, corpus.size()}, config);
    if (samples.count() == 0)
      throw InputError(too_short_text(samples, config, ""), too_short_advice(samples));
    validation_.push_back({entry.label(), {{{&samples}}, {{samples.count()}}}});
  }
  check_raw_data_keys(config);
  FirstUses uses;
  for (const Corpus& corpus : corpora_) {
    std::optional<std::string> warning = overlap_of(corpus, uses);
    if (!warning) warning = mask_warning(corpus, config);
    if (warning && notices_.size() < kMaxNotices) notices_.push_back(std::move(*warning));
  }
}

void Datasets::split_training_entries(const DataConfig& config, VocabInfo vocab_info) {
  SampleOrder held_out;
  for (const DataEntry& entry : config.train) {
    const Corpus& corpus = corpora_.emplace_back(entry, "data.train", vocab_info);
    check_fits_loss(corpus, config);
    const auto [training_end, validation_end] = split_ends(corpus, config);
    training_.sources.push_back({&cut(corpus, {0, training_end}, config)});
    held_out.sources.push_back({&cut(corpus, {training_end, validation_end}, config)});
  }
  check_lengths(training_, config, /*validates=*/false);
  training_.blend = blend_of(training_.sources, config, config.shuffle);
  if (!config.validation.empty() || !config.split.has_validation()) return;
  check_lengths(held_out, config, /*validates=*/true);
  held_out.blend = blend_of(held_out.sources, config, /*interleaves=*/true);
  validation_.push_back({"", std::move(held_out)});
}

const Samples& Datasets::cut(const Corpus& corpus, Interval tokens, const DataConfig& config) {
  const Samples& samples = samples_.emplace_back(corpus, tokens, sample_options_of(corpus, config));
  if (const std::optional<std::string> cut_out = samples.dropped()) notices_.push_back(*cut_out);
  return samples;
}

// Drops an empty source if others remain, unless it has a training weight.
void Datasets::check_lengths(const SampleOrder& order, const DataConfig& config, bool validates) {
  std::vector<const Samples*> short_ones;
  bool has_others = false;
  for (size_t i = 0; i < order.sources.size(); ++i) {
    if (config.train[i].weight == 0.0) continue;
    const Samples* samples = order.sources[i].samples;
    has_others |= samples->count() > 0;
    if (samples->count() == 0) short_ones.push_back(samples);
  }
  if (short_ones.empty()) return;
  const char* purpose = validates ? "validation" : config.validation.empty() ? "training" : "";
  const std::string text = too_short_text(*short_ones.front(), config, purpose);
  if (!has_others || (!validates && config.train.front().weight)) {
    throw InputError(
        text, too_short_advice(*short_ones.front()),
        validates ? ", or a larger share, or none with data.split=100,0 train.eval_every=0" : "");
  }
  const int64_t more = std::ssize(short_ones) - 1;
  notices_.push_back(concat(text, ". It is left out of ", validates ? "validation" : "training",
                            more > 0 ? ", with " + counted(more, "other source") : "",
                            validates ? "" : "; a glob reads its files end to end"));
}

uint64_t Datasets::fingerprint() const {
  uint64_t key = 0;
  for (const Corpus& corpus : corpora_) key = fingerprint_of(corpus, key);
  return key;
}

void Datasets::resolve(DataConfig& config) const {
  const SampleOptions& first = samples_.front().options();
  const auto all_share = [&](auto member) {
    return std::ranges::all_of(samples_, [&](const Samples& samples) {
      return samples.options().*member == first.*member;
    });
  };
  if (all_share(&SampleOptions::packing)) config.packing = first.packing;
  if (all_share(&SampleOptions::isolates_documents))
    config.isolate_documents = first.isolates_documents;
}

}  // namespace braid
