#pragma once

#include <deque>
#include <map>

#include "runtime/bootstrap/failure.h"

// The rendezvous protocol. Each agent sends a NodeReport; the first node, the host, replies to all
// with one RdzvState. A node's id is its ticket: 0 for the host, and by arrival for clients.
namespace braid {

inline constexpr double kWaitNoticeSeconds = 3;

// The result of a node's ranks in one generation.
struct GroupResult {
  std::vector<Failure> first_failure;  // none or one
  bool stopped_early = false;          // a rank exited with kExitRunAgain
  bool cut_short = false;              // the launcher ended a rank before it saved

  void add(Failure failure);
};

struct NodeReport {
  std::string host;
  int ranks = 1;
  int node_rank = -1;  // if the rendezvous is static
  std::string terms;
  int64_t beat = 0;

  int64_t generation = 0;  // the latest that the node has acted on
  bool is_running = false;
  GroupResult outcome;

  int signal = 0;             // the first that the agent got, or a later interrupt
  bool ends_at_once = false;  // after SIGQUIT or a second Ctrl-C, with no time to save
  bool is_training = false;   // its program is `braid train`, perhaps behind a script
  std::string run;            // that program's folder, once it is known
  bool has_left = false;
};

struct RdzvState {
  enum class Command : uint8_t {
    wait,  // for enough nodes
    run,
    stop,  // gracefully, with time to save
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
  int64_t generation = 0;       // the rendezvous round: counts the starts
  std::vector<Member> members;  // by node rank
  std::string attempt;
  std::string store_host;  // empty: the rendezvous endpoint's
  int store_port = 0;
  int restarts = 0;
  int max_restarts = 0;

  Exit farewell;                      // for Command::exit
  std::map<int64_t, Exit> dismissed;  // clients that must exit early, by ticket

  std::deque<std::string> news;  // recent announcements, for every agent to print
  int64_t news_count = 0;

  // Empty if that node is not a member.
  std::optional<int> node_rank_of(int64_t ticket) const;

  // The global ranks of that node.
  std::vector<int> ranks_on_node(int node_rank) const;
};

std::string encode(const NodeReport& report);
std::string encode(const RdzvState& state);
NodeReport decode_report(const std::string& text);
RdzvState decode_state(const std::string& text);

// The exit status and message of an agent that a signal stops.
RdzvState::Exit exit_on_signal(int signal, bool is_training);

// The message and the rank's last output, without a final newline.
std::string failure_text(const Failure& failure);

}  // namespace braid
