#pragma once

#include <sys/types.h>

#include <functional>

#include "utils/json_text.h"
#include "utils/unique_fd.h"

namespace braid {

// Overrides the Python to run, which is otherwise the checkout's .venv or `python3`.
inline constexpr const char* kPythonVariable = "BRAID_PYTHON";

// A Python subprocess that runs one task of hf_helper.py, and exchanges JSON lines with it.
// Terminal signals do not reach it, and it dies with this object or process. One thread at a time
// may send, and one may receive.
class HelperProcess {
 public:
  // `purpose` completes the message "... needs Python", thrown as InputError if there is none.
  HelperProcess(const std::string& task, std::string purpose);
  HelperProcess(const HelperProcess&) = delete;
  HelperProcess& operator=(const HelperProcess&) = delete;
  ~HelperProcess();

  // If the helper has exited, receive() reports why.
  void send(const Json& request) const;

  // Waits for the next reply. Throws InputError if the helper exited for bad input or a missing
  // package, and std::runtime_error for any other failure.
  Json receive();

 private:
  std::string purpose_;
  UniqueFd socket_;
  pid_t pid_ = 0;
  std::string unread_;
};

// A progress callback, in bytes. `total` is 0 if unknown.
using ShowProgress = std::function<void(int64_t done, int64_t total)>;

// Runs a single-request task, and returns its reply.
Json run_helper(const std::string& task, std::string purpose, const Json& request,
                const ShowProgress& show);

}  // namespace braid
