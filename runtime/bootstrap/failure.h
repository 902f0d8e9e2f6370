#pragma once

#include "utils/host.h"
#include "utils/json_text.h"

namespace braid {

// Why an attempt at a job ended badly.
struct Failure {
  // When there are several, the one that stands first here is the cause.
  enum class Kind : uint8_t {
    bad_input,
    misfit,  // bad input that another number of ranks might mend
    crash,
    lost_node,
    hang,
    unstarted,  // a signal to save reached a rank that had nothing to save yet
    lost_peer,  // contact was lost with a rank that may tell more
  };

  Kind kind = Kind::crash;
  std::string message;             // stands alone
  std::vector<int> ranks;          // to blame
  std::vector<std::string> hosts;  // theirs, each once
  int64_t step = 0;                // 0 if not known
  Json details = Json::object();   // more fields for its record
  std::string last_output;
  double time = unix_time();

  bool is_input_error() const { return kind == Kind::bad_input || kind == Kind::misfit; }
  int exit_status() const;
  bool precedes(const Failure& other) const;
};

// Thrown by a rank that knows more than that it has failed itself.
struct FailureError : std::runtime_error {
  explicit FailureError(Failure known)
      : std::runtime_error(known.message), failure(std::move(known)) {}

  Failure failure;
};

void to_json(Json& json, const Failure& failure);
void from_json(const Json& json, Failure& failure);

// Whether it has what Gloo, NCCL or the store say when a peer has gone.
bool mentions_lost_peer(std::string_view text);

// "rank 2 (pid 4711 on node7)".
std::string process_text(int rank, int pid, const std::string& host);

}  // namespace braid
