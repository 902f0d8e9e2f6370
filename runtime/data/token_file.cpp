#include "runtime/data/token_file.h"

#include "utils/checksum.h"

namespace braid {
namespace {

// Changing these three changes the fingerprints that checkpoints hold.
constexpr int64_t kLargestSmallFile = 4 << 20;
constexpr int64_t kSampledPages = 8;
constexpr int64_t kPageBytes = 4096;

constexpr int64_t kTokensInAScan = 1 << 16;

// All of a small file, or evenly spaced pages of a large one.
std::vector<Interval> sampled_bytes(int64_t size) {
  if (size <= kLargestSmallFile) return {{0, size}};
  std::vector<Interval> pages(kSampledPages);
  for (int64_t i = 0; i < kSampledPages; ++i) {
    const int64_t begin = (size - 1) / kPageBytes * i / (kSampledPages - 1) * kPageBytes;
    pages[i] = {begin, std::min(begin + kPageBytes, size)};
  }
  return pages;
}

std::string checksum_in(const MappedFile& file, Interval part) {
  std::string checksum;
  file.guard(
      [&] { checksum = checksum_of(as_text(file.bytes().subspan(part.begin, part.size()))); });
  return checksum;
}

std::string digest_of(const MappedFile& file) {
  const std::vector<Interval> parts = sampled_bytes(std::ssize(file.bytes()));
  for (const Interval part : parts) file.request(part.begin, part.size());
  std::string digest = std::to_string(file.bytes().size());
  for (const Interval part : parts) digest += ' ' + checksum_in(file, part);
  return digest;
}

std::string fingerprint_of(const MappedData& data) {
  return checksum_of(concat(digest_of(data.file), '\n',
                            data.index ? digest_of(data.index->file()) : "", '\n',
                            data.mask ? digest_of(*data.mask) : ""));
}

template <class Stored>
void widen_from(std::span<const uint8_t> bytes, std::span<int64_t> tokens) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): a negative id must stay one, to be refused
    tokens[i] = value_at<Stored>(bytes, i * sizeof(Stored));
  }
}

void widen(TokenType type, std::span<const uint8_t> bytes, std::span<int64_t> tokens) {
  switch (type) {
    case TokenType::u8:
      return widen_from<uint8_t>(bytes, tokens);
    case TokenType::i8:
      return widen_from<int8_t>(bytes, tokens);
    case TokenType::i16:
      return widen_from<int16_t>(bytes, tokens);
    case TokenType::u16:
      return widen_from<uint16_t>(bytes, tokens);
    case TokenType::i32:
      return widen_from<int32_t>(bytes, tokens);
    case TokenType::u32:
      return widen_from<uint32_t>(bytes, tokens);
    case TokenType::i64:
      return widen_from<int64_t>(bytes, tokens);
  }
}

}  // namespace

TokenFile::TokenFile(const std::string& path, std::string_view key, VocabInfo vocab_info,
                     std::optional<BareFormat> format)
    : key_(key),
      data_(open_data(path, key, format)),
      size_(data_.tokens()),
      vocab_(vocab_info.vocab),
      fingerprint_(fingerprint_of(data_)) {
  choose_document_markers(vocab_info);
  if (const std::optional<DataMetadata>& metadata = data_.metadata;
      metadata && metadata->least_vocab > vocab_) {
    throw InputError(
        key, ": '", data_.path, "' is from the tokenizer ", metadata->tokenizer_name,
        ", whose ids reach ", metadata->least_vocab - 1, ", outside model.vocab (", vocab_,
        "). Prepare it with the model's tokenizer or, for the model to grow, set model.vocab=",
        metadata->vocabulary_size);
  }
  check_sample();
}

void TokenFile::choose_document_markers(VocabInfo vocab_info) {
  const auto if_known = [&](std::optional<int64_t> token) {
    return token < vocab_info.vocab ? token : std::nullopt;
  };
  ends_document_ = if_known(vocab_info.end_of_text);
  if (data_.format == DataFormat::gpt2_shard && !ends_document_)
    ends_document_ = if_known(kGpt2EndOfText);
  if (data_.format == DataFormat::llama3_shard) begins_document_ = if_known(kLlama3BeginOfText);
  if (data_.format == DataFormat::text && ends_document_ > UINT8_MAX) ends_document_.reset();
}

void TokenFile::check_sample() const {
  if (data_.type == TokenType::u8 && vocab_ > UINT8_MAX) return;
  const auto token_at = [&](int64_t byte) {
    return std::max<int64_t>(byte - data_.header_bytes, 0) / bytes_in(data_.type);
  };
  std::vector<int64_t> tokens;
  for (const Interval part : sampled_bytes(std::ssize(data_.file.bytes()))) {
    for (int64_t at = token_at(part.begin); at < token_at(part.end); at += kTokensInAScan) {
      tokens.resize(std::min(kTokensInAScan, token_at(part.end) - at));
      read(at, tokens);
    }
  }
}

void TokenFile::request(Interval range) const {
  if (std::ssize(data_.file.bytes()) <= kLargestSmallFile) return;  // it has been read already
  const int64_t width = bytes_in(data_.type);
  data_.file.request(data_.header_bytes + range.begin * width, range.size() * width);
  if (data_.mask) data_.mask->request(range.begin, range.size());
}

void TokenFile::read(int64_t offset, std::span<int64_t> tokens) const {
  const int64_t start = data_.header_bytes + offset * bytes_in(data_.type);
  data_.file.guard([&] { widen(data_.type, data_.file.bytes().subspan(start), tokens); });
  const auto outside =
      std::ranges::find_if(tokens, [&](int64_t token) { return token < 0 || token >= vocab_; });
  if (outside == tokens.end()) return;
  throw outside_vocabulary(*outside, offset + (outside - tokens.begin()), std::ranges::max(tokens));
}

void TokenFile::mask(int64_t offset, std::span<int64_t> tokens) const {
  if (!data_.mask) return;
  const std::span<const uint8_t> counts = data_.mask->bytes().subspan(offset, tokens.size());
  data_.mask->guard([&] {
    for (size_t i = 0; i < tokens.size(); ++i)
      tokens[i] = counts[i] != 0 ? tokens[i] : kMaskedLabel;
  });
}

// A new mtime proves nothing, since users touch files to avoid a scratch disk's purge.
void TokenFile::check_unchanged() const {
  for (const MappedFile* file : {&data_.file, data_.index ? &data_.index->file() : nullptr,
                                 data_.mask ? &*data_.mask : nullptr}) {
    if (file != nullptr && file->was_touched() && fingerprint_of(data_) != fingerprint_)
      throw file->changed();
  }
}

void TokenFile::add_document_starts(Interval range, std::vector<int64_t>& starts) const {
  if (range.begin == 0) starts.push_back(0);
  if (const std::optional<MegatronIndex>& index = data_.index)
    return index->file().guard([&] { index->add_document_starts(range, starts); });
  if (!marks_documents()) return;
  std::vector<int64_t> tokens;  // from the one before `at`
  for (int64_t at = std::max<int64_t>(range.begin, 1); at < range.end; at += kTokensInAScan) {
    tokens.resize(std::min(kTokensInAScan, range.end - at) + 1);
    request({at - 1, at - 1 + std::ssize(tokens)});
    read(at - 1, tokens);
    for (int64_t i = 1; i < std::ssize(tokens); ++i) {
      if (tokens[i - 1] == ends_document_ || tokens[i] == begins_document_)
        starts.push_back(at - 1 + i);
    }
  }
}

InputError TokenFile::outside_vocabulary(int64_t token, int64_t offset, int64_t largest) const {
  std::string remedy =
      concat("Raise model.vocab to the size of the data's tokenizer, which is over ", largest,
             ", or tokenize the data with the model's");
  if (token < 0) remedy = "Its type is too narrow for its tokenizer; tokenize the data again";
  if (data_.format == DataFormat::bare_ids && data_.type == TokenType::u32)
    remedy += ". If its ids take two bytes, its \"format\" is uint16";
  if (data_.format == DataFormat::text)
    remedy = concat("Text is read as a token for each byte, so set model.vocab=", UINT8_MAX + 1);
  return InputError(key_, ": '", data_.path, "' has token ", token, " at offset ", offset,
                    ", outside model.vocab (", vocab_, "). ", remedy);
}

}  // namespace braid
