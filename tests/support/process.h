#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

#include "utils/files.h"

namespace braid::test {

using Words = std::vector<std::string>;

struct Finished {
  int status;          // 128 + the signal, if one ended it
  std::string output;  // standard output
  std::string errors;  // standard error
  int64_t peak_bytes;  // the largest resident size of it or of any descendant
};

// A program that runs beside the test, from the root of the sources, or in $BRAID_SOURCE_DIR.
class Process {
 public:
  explicit Process(const Words& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  std::string output_so_far() const;
  Finished wait();

 private:
  TemporaryFolder folder_;
  pid_t pid_ = 0;
};

inline Finished run_program(const Words& command) { return Process(command).wait(); }

// Paths in the build folder that this program lies in, wherever that has been moved to.
std::string built(const std::string& path);
inline std::string program(const std::string& name) { return built("bin/" + name); }

Words operator+(Words left, const Words& right);

// `command` as `ranks` ranks under braidrun.
Words launched(int ranks, const Words& command);

// Polls for up to a minute.
bool eventually(const std::function<bool()>& condition);

int64_t occurrences(const std::string& text, const std::string& part);

}  // namespace braid::test
