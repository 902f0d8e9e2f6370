#pragma once

#include <sys/types.h>

#include <functional>

#include "utils/json_text.h"
#include "utils/unique_fd.h"

namespace braid {

// The Python that has Hugging Face's libraries, if it is not the checkout's own or `python3`.
inline constexpr const char* kPythonVariable = "BRAID_PYTHON";

// A Python process that runs one task of hf_helper.py, so that this one needs no interpreter. They
// exchange JSON objects. A terminal's signals do not reach it, and it ends with this object or this
// process. One thread at a time may send, and one may receive.
class HelperProcess {
 public:
  // `purpose` is for messages, and completes "... needs Python". Throws InputError if there is
  // none.
  HelperProcess(const std::string& task, std::string purpose);
  HelperProcess(const HelperProcess&) = delete;
  HelperProcess& operator=(const HelperProcess&) = delete;
  ~HelperProcess();

  // If the helper has gone, receive() says why.
  void send(const Json& request) const;

  // Waits for its next object. Throws InputError if it has ended for bad input or a missing
  // package, and std::runtime_error if for anything else.
  Json receive();

 private:
  std::string purpose_;
  UniqueFd socket_;
  pid_t pid_ = 0;
  std::string unread_;
};

// Hears how many bytes of how many are done. The total is 0 if it is not known.
using ShowProgress = std::function<void(int64_t done, int64_t total)>;

// Runs a task of one request, and returns its answer.
Json run_helper(const std::string& task, std::string purpose, const Json& request,
                const ShowProgress& show);

}  // namespace braid
