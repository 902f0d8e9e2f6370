#include "runtime/data/corpus.h"

#include <algorithm>
#include <cmath>

#include "runtime/data/file_names.h"

namespace braid {
namespace {

int64_t sequences_in(const TokenFile& file) {
  const std::optional<MegatronIndex>& index = file.data().index;
  return index ? index->sequences() : 0;
}

std::string_view format_name(const TokenFile& file) {
  const DataFormat format = file.data().format;
  if (file.data().has_preference_pairs()) return "preference pairs";
  if (format == DataFormat::text) return "text";
  if (format == DataFormat::bare_ids) return "bare ids";
  if (format == DataFormat::megatron) return "a Megatron pair";
  return format == DataFormat::gpt2_shard ? "an llm.c shard for GPT-2"
                                          : "an llm.c shard for Llama 3";
}

}  // namespace

Corpus::Corpus(const DataEntry& entry, std::string_view key, VocabInfo vocab_info)
    : path_(entry.path), subject_(concat(key, ": '", entry.path, "'")) {
  if (entry.prepared) raw_files_ = entry.prepared->raw_files;
  for (const std::string& path :
       find_data_files(entry.prepared ? entry.prepared->prefix : entry.path, key)) {
    const TokenFile& file = files_.emplace_back(path, key, vocab_info, entry.format);
    ends_.push_back((ends_.empty() ? 0 : size()) + file.size());
    const TokenFile& first = files_.front();
    if (format_name(file) == format_name(first)) continue;
    throw InputError(subject_, " matches ", format_name(first), " ('", first.data().path, "') and ",
                     format_name(file), " ('", file.data().path,
                     "'). Narrow the glob to files of one kind");
  }
}

bool Corpus::has_mask() const {
  return std::ranges::any_of(files_,
                             [](const TokenFile& file) { return file.data().mask.has_value(); });
}

int64_t Corpus::sequences() const {
  int64_t count = 0;
  for (const TokenFile& file : files_) count += sequences_in(file);
  return count;
}

int64_t Corpus::split_point(double share) const {
  const auto share_of = [&](int64_t count) {
    return std::min<int64_t>(std::llrint(share * static_cast<double>(count)), count);
  };
  if (sequences() <= 1) return share_of(size());
  int64_t sequence = has_preference_pairs() ? 2 * share_of(sequences() / 2) : share_of(sequences());
  for (size_t i = 0; i < files_.size(); sequence -= sequences_in(files_[i++])) {
    const std::optional<MegatronIndex>& index = files_[i].data().index;
    if (index && sequence < index->sequences())
      return ends_[i] - files_[i].size() + index->sequence_start(sequence);
  }
  return size();
}

template <class Visit>
void Corpus::for_each_part(Interval range, const Visit& visit) const {
  if (range.begin < 0 || range.end > size()) throw std::invalid_argument("outside the corpus");
  for (int64_t at = range.begin; at < range.end;) {
    const auto [file, offset] = locate(at);
    const int64_t count = std::min(file->size() - offset, range.end - at);
    visit(*file, Interval{offset, offset + count}, at);
    at += count;
  }
}

void Corpus::request(Interval range) const {
  for_each_part(range, [](const TokenFile& file, Interval part, int64_t) { file.request(part); });
}

void Corpus::read(int64_t offset, std::span<int64_t> tokens) const {
  for_each_part({offset, offset + std::ssize(tokens)},
                [&](const TokenFile& file, Interval part, int64_t at) {
                  file.read(part.begin, tokens.subspan(at - offset, part.size()));
                });
}

void Corpus::mask(int64_t offset, std::span<int64_t> tokens) const {
  for_each_part({offset, offset + std::ssize(tokens)},
                [&](const TokenFile& file, Interval part, int64_t at) {
                  file.mask(part.begin, tokens.subspan(at - offset, part.size()));
                });
}

void Corpus::add_files(Interval range, std::set<const TokenFile*>& files) const {
  for_each_part(range, [&](const TokenFile& file, Interval, int64_t) { files.insert(&file); });
}

std::vector<int64_t> Corpus::document_starts(Interval range) const {
  std::vector<int64_t> starts;
  for_each_part(range, [&](const TokenFile& file, Interval part, int64_t at) {
    const size_t known = starts.size();
    file.add_document_starts(part, starts);
    for (int64_t& start : std::span(starts).subspan(known)) start += at - part.begin;
  });
  starts.erase(std::unique(starts.begin(), starts.end()), starts.end());
  return starts;
}

int64_t Corpus::next_document_start(int64_t token) const {
  for (int64_t reach = 1024; token < size(); token += reach, reach *= 2) {
    const std::vector<int64_t> starts = document_starts({token, std::min(token + reach, size())});
    if (!starts.empty()) return starts.front();
  }
  return size();
}

std::pair<const TokenFile*, int64_t> Corpus::locate(int64_t token) const {
  const size_t i = std::ranges::upper_bound(ends_, token) - ends_.begin();
  return {&files_.at(i), token - (ends_[i] - files_[i].size())};
}

}  // namespace braid
