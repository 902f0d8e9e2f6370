#include "runtime/data/megatron_index.h"

#include <array>
#include <optional>
#include <ranges>

#include "utils/partition.h"

namespace braid {
namespace {

constexpr std::string_view kIndexMagic{"MMIDIDX\0\0", 9};
constexpr int64_t kVersionAt = 9;
constexpr int64_t kTypeAt = 17;
constexpr int64_t kSequenceCountAt = 18;
constexpr int64_t kDocumentCountAt = 26;
constexpr int64_t kIndexHeaderBytes = 34;
constexpr int64_t kIndexProbes = 8;
constexpr int64_t kFarthestOffset = int64_t{1} << 56;

// Codes 6 and 7 are floats.
std::optional<TokenType> type_of_code(uint8_t code) {
  using enum TokenType;
  constexpr std::array<std::optional<TokenType>, 9> kTypes{
      {{}, u8, i8, i16, i32, i64, {}, {}, u16}};
  return code < kTypes.size() ? kTypes.at(code) : std::nullopt;
}

// Binary search: the first number below `count` that is not `before`, or else `count`.
template <class Predicate>
int64_t first_that_is_not(int64_t count, const Predicate& before) {
  const auto numbers = std::views::iota(int64_t{0}, count);
  return static_cast<int64_t>(std::ranges::partition_point(numbers, before) - numbers.begin());
}

}  // namespace

int64_t bytes_in(TokenType type) {
  if (type == TokenType::i64) return 8;
  if (type == TokenType::i32 || type == TokenType::u32) return 4;
  return type == TokenType::i16 || type == TokenType::u16 ? 2 : 1;
}

bool MegatronIndex::begins(std::span<const uint8_t> file) {
  return as_text(file).starts_with(kIndexMagic);
}

MegatronIndex::MegatronIndex(const std::string& path, std::string_view key)
    : subject_(concat(key, ": '", path, "'")), file_(path, key) {
  read_header();
  if (sequences_ == 0) return;
  tokens_ = kFarthestOffset;  // until the last sequence has been read
  tokens_ = sequence_start(sequences_ - 1) + length_of(sequences_ - 1);
  probe();
}

void MegatronIndex::read_header() {
  const int64_t size = std::ssize(bytes());
  if (size < kIndexHeaderBytes) throw damaged(concat("it has only ", counted(size, "byte")));
  if (!begins(bytes())) {
    throw InputError(subject_, " does not begin with MMIDIDX, as Megatron's indexes do. ",
                     "Tokenize the data again, with prepare_data.py");
  }
  if (const auto version = value_at<uint64_t>(bytes(), kVersionAt); version != 1)
    throw InputError(subject_, " is an index of version ", version, ", and Braid reads version 1");
  const std::optional<TokenType> type = type_of_code(bytes()[kTypeAt]);
  if (!type) {
    throw InputError(subject_, " has type code ", int{bytes()[kTypeAt]},
                     ", which is no kind of integer. Give a pair that holds token ids");
  }
  type_ = *type;
  sequences_ = value_at<int64_t>(bytes(), kSequenceCountAt);
  document_indices_ = value_at<int64_t>(bytes(), kDocumentCountAt);
  if (std::min(sequences_, document_indices_) < 0 ||
      std::max(sequences_, document_indices_) > kFarthestOffset) {
    throw damaged("the counts in its header are impossible");
  }
  const int64_t expected = kIndexHeaderBytes + 12 * sequences_ + 8 * document_indices_;
  const int64_t with_modes = expected + sequences_;  // a multimodal index, which has no flag
  if (size != expected && size != with_modes) {
    throw damaged(concat(size < expected ? "it is cut short, to " : "it has ",
                         counted(size, "byte"), ", and its header calls for ",
                         with_commas(expected)));
  }
}

void MegatronIndex::probe() {
  if (sequence_start(0) != 0) throw damaged("its first sequence is not at the start of the .bin");
  // Some writers mark no documents, or the whole file as one.
  const bool marks_documents = document_indices_ > 2;
  groups_sequences_ = marks_documents && document_indices_ != sequences_ + 1;
  for (int64_t part = 0; part < kIndexProbes; ++part) {
    const int64_t i = std::min(uniform_part(sequences_, kIndexProbes, part).begin, sequences_ - 1);
    if (sequence_start(i) + length_of(i) != sequence_start(i + 1))
      throw damaged(concat("sequence ", i, " does not end where the next begins"));
    if (marks_documents && !groups_sequences_) groups_sequences_ = document_index(i) != i;
  }
}

int64_t MegatronIndex::length_of(int64_t sequence) const {
  const auto length = value_at<int32_t>(bytes(), kIndexHeaderBytes + 4 * sequence);
  if (length < 0) throw damaged(concat("sequence ", sequence, " has length ", length));
  return length;
}

int64_t MegatronIndex::sequence_start(int64_t sequence) const {
  if (sequence == sequences_) return tokens_;
  const auto offset = value_at<int64_t>(bytes(), kIndexHeaderBytes + 4 * sequences_ + 8 * sequence);
  const int64_t start = offset / bytes_in(type_);
  if (offset < 0 || start > tokens_ || offset % bytes_in(type_) != 0)
    throw damaged(concat("sequence ", sequence, " is at byte ", offset));
  return start;
}

int64_t MegatronIndex::document_index(int64_t document) const {
  const auto first = value_at<int64_t>(bytes(), kIndexHeaderBytes + 12 * sequences_ + 8 * document);
  if (first < 0 || first > sequences_)
    throw damaged(concat("document ", document, " begins at sequence ", first));
  return first;
}

void MegatronIndex::add_document_starts(Interval range, std::vector<int64_t>& starts) const {
  int64_t sequence =
      first_that_is_not(sequences_, [&](int64_t i) { return sequence_start(i) < range.begin; });
  if (groups_sequences_) {
    int64_t document = first_that_is_not(document_indices_,
                                         [&](int64_t i) { return document_index(i) < sequence; });
    for (int64_t last = range.begin; document < document_indices_; ++document) {
      const int64_t start = sequence_start(document_index(document));
      if (start >= range.end) return;
      if (start < last) throw damaged(concat("document ", document, " is out of order"));
      starts.push_back(last = start);
    }
    return;
  }
  // Walk the lengths, which are a fifth of the index, then check their sum against an offset.
  int64_t start = sequence_start(sequence);
  for (; sequence < sequences_ && start < range.end; start += length_of(sequence++))
    starts.push_back(start);
  if (start != sequence_start(sequence))
    throw damaged(concat("the lengths before sequence ", sequence, " do not add up to its offset"));
}

InputError MegatronIndex::damaged(const std::string& how) const {
  return InputError(subject_, " is damaged: ", how, ". Copy or prepare the pair again");
}

}  // namespace braid
