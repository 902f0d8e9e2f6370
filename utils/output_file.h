#pragma once

#include <filesystem>
#include <string_view>

#include "utils/unique_fd.h"

// Writing that survives a loss of power. All errors are std::system_errors that name the path.
namespace braid {

// A new file, which is removed again unless finish() succeeds.
class OutputFile {
 public:
  // Claims the room for `size` bytes first, so that a save which cannot fit does not fill the disk.
  OutputFile(std::filesystem::path path, int64_t size);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);

  // Returns once the disk has it all.
  void finish();

 private:
  void sync();
  void discard() const;

  std::filesystem::path path_;
  UniqueFd descriptor_;
  int64_t unsynced_bytes_ = 0;
  bool finished_ = false;
};

void write_new_file(const std::filesystem::path& path, std::string_view bytes);

// Returns once the disk has the names that were made, changed or removed in `folder`.
void sync_folder(const std::filesystem::path& folder);

}  // namespace braid
