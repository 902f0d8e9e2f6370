#pragma once

#include <set>

#include "runtime/data/token_file.h"

namespace braid {

// The files of one data entry, concatenated into one token stream. Each file starts a document.
// Reads are thread-safe. Throws InputError.
class Corpus {
 public:
  // `key` is the config key, for messages.
  Corpus(const DataEntry& entry, std::string_view key, VocabInfo vocab_info);

  // A prefix for messages: "data.train: 'books/*.txt'".
  const std::string& subject() const { return subject_; }

  // For raw data, the files that were tokenized into its one .bin/.idx pair.
  const std::vector<std::string>& raw_files() const { return raw_files_; }

  // A file's name in messages: a cached pair goes by the entry's path.
  const std::string& name_of(const TokenFile& file) const {
    return raw_files_.empty() ? file.data().path : path_;
  }

  const std::vector<TokenFile>& files() const { return files_; }
  int64_t size() const { return ends_.back(); }
  DataFormat format() const { return files_.front().data().format; }
  bool has_mask() const;
  bool has_preference_pairs() const { return files_.front().data().has_preference_pairs(); }
  bool marks_documents() const { return files_.size() > 1 || files_.front().marks_documents(); }

  // The total in its .idx files; 0 if it has none.
  int64_t sequences() const;

  // The token offset that ends the first `share` of the sequences, as in Megatron; or of the
  // tokens, if there is no index or only one sequence. It parts no preference pair.
  int64_t split_point(double share) const;

  // As in TokenFile.
  void request(Interval range) const;
  void read(int64_t offset, std::span<int64_t> tokens) const;
  void mask(int64_t offset, std::span<int64_t> tokens) const;

  // Adds the files that overlap `range`.
  void add_files(Interval range, std::set<const TokenFile*>& files) const;

  // Ascending, with no duplicates.
  std::vector<int64_t> document_starts(Interval range) const;

  // The first at or after `token`, or else size().
  int64_t next_document_start(int64_t token) const;

  // The file that holds a token, and the token's offset in it.
  std::pair<const TokenFile*, int64_t> locate(int64_t token) const;

 private:
  // Calls visit(file, its part of `range` in file offsets, that part's corpus offset).
  template <class Visit>
  void for_each_part(Interval range, const Visit& visit) const;

  std::string path_;
  std::string subject_;
  std::vector<std::string> raw_files_;
  std::vector<TokenFile> files_;
  std::vector<int64_t> ends_;  // of each file, in the stream
};

}  // namespace braid
