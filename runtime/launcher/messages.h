#pragma once

#include <deque>
#include <map>

#include "runtime/bootstrap/failure.h"

// What a job's launchers tell each other. The first node's is the host, and gives the orders; the
// others are guests. Each is known by a ticket, and the host's is 0.
namespace braid {

inline constexpr double kWaitNoticeSeconds = 3;

// How a node's ranks have fared in one generation.
struct GroupResult {
  std::vector<Failure> first_failure;  // none or one
  bool stopped_early = false;          // one has exited with kExitRunAgain
  bool cut_short = false;              // one was ended by the launcher, and did not save

  void add(Failure failure);
};

struct NodeReport {
  std::string host;
  int ranks = 1;
  int node_rank = -1;  // if the rendezvous is static
  std::string terms;
  int64_t beat = 0;

  int64_t generation = 0;  // the last that it has taken up
  bool is_running = false;
  GroupResult outcome;

  int signal = 0;             // the first that its launcher got, or a later interrupt
  bool ends_at_once = false;  // after SIGQUIT or a second Ctrl-C, with no time to save
  bool is_training = false;   // its program is `braid train`, perhaps behind a script
  std::string run;            // that program's folder, once it is known
  bool has_left = false;
};

struct RdzvState {
  enum class Command : uint8_t {
    wait,  // for enough nodes
    run,
    stop,  // in good order, with time to save
    halt,
    exit,
  };

  struct Member {
    int64_t ticket;
    int ranks;
  };

  struct Exit {
    int status = 0;
    std::string text;
  };

  Command command = Command::wait;
  int64_t generation = 0;       // counts the starts
  std::vector<Member> members;  // by node rank
  std::string attempt;
  std::string store_host;  // empty: that of the rendezvous
  int store_port = 0;
  int restarts = 0;
  int max_restarts = 0;

  Exit farewell;                      // of `exit`
  std::map<int64_t, Exit> dismissed;  // guests that are to leave sooner, by ticket

  std::deque<std::string> news;  // the latest, for every launcher to print
  int64_t news_count = 0;

  // The node rank of a ticket; absent if it is no member.
  std::optional<int> node_rank_of(int64_t ticket) const;

  // Of the job's ranks, those of the node at `node_rank`.
  std::vector<int> ranks_on_node(int node_rank) const;
};

std::string encode(const NodeReport& report);
std::string encode(const RdzvState& state);
NodeReport decode_report(const std::string& text);
RdzvState decode_state(const std::string& text);

// For a launcher that a signal stops.
RdzvState::Exit exit_on_signal(int signal, bool is_training);

// The cause, and then its last output. It has no final new line.
std::string failure_text(const Failure& failure);

}  // namespace braid
