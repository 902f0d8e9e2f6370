#pragma once

#include <set>

#include "runtime/data/token_file.h"

namespace braid {

// The files of one entry of the config, end to end, as one stream of tokens. Each file begins a
// document. Any thread may read. Its errors are InputErrors.
class Corpus {
 public:
  // `key` is where the config has it.
  Corpus(const DataEntry& entry, std::string_view key, VocabInfo vocab_info);

  // For the start of a message: "data.train: 'books/*.txt'".
  const std::string& subject() const { return subject_; }

  // Those that its one pair was prepared from, if the entry is raw data.
  const std::vector<std::string>& raw_files() const { return raw_files_; }

  // As the user knows one of its files: the pair in the cache goes by the entry's path.
  const std::string& name_of(const TokenFile& file) const {
    return raw_files_.empty() ? file.data().path : path_;
  }

  const std::vector<TokenFile>& files() const { return files_; }
  int64_t size() const { return ends_.back(); }
  DataFormat format() const { return files_.front().data().format; }
  bool has_mask() const;
  bool marks_documents() const { return files_.size() > 1 || files_.front().marks_documents(); }

  // Those of its indexes; 0 if it has none.
  int64_t sequences() const;

  // The token at which the first `share` of it ends. That is a share of its sequences, as in
  // Megatron; or of its tokens, if it has no index or only one sequence.
  int64_t split_point(double share) const;

  // As a TokenFile's.
  void request(Interval range) const;
  void read(int64_t offset, std::span<int64_t> tokens) const;
  void mask(int64_t offset, std::span<int64_t> tokens) const;

  // Adds the files that a range lies in.
  void add_files(Interval range, std::set<const TokenFile*>& files) const;

  // Those that lie in `range`, ascending and each once.
  std::vector<int64_t> document_starts(Interval range) const;

  // The first at or after `token`, or else size().
  int64_t next_document_start(int64_t token) const;

  // The file that holds a token, and the token's offset in it.
  std::pair<const TokenFile*, int64_t> locate(int64_t token) const;

 private:
  // Calls visit(file, its part of the range in its own offsets, where that part begins).
  template <class Visit>
  void for_each_part(Interval range, const Visit& visit) const;

  std::string path_;
  std::string subject_;
  std::vector<std::string> raw_files_;
  std::vector<TokenFile> files_;
  std::vector<int64_t> ends_;  // of each file, in the stream
};

}  // namespace braid
