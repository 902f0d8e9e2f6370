#pragma once

#include <array>
#include <atomic>
#include <csignal>
#include <memory>
#include <vector>

// Graceful shutdown: these signals ask a job to checkpoint and stop. They are blocked and polled,
// never handled, so they interrupt no system call.
namespace braid {

inline constexpr std::array kStopSignals{SIGINT, SIGHUP, SIGTERM, SIGUSR1};
bool is_stop_signal(int signal);

// SIGINT, SIGHUP or SIGQUIT: the job exits with 128 + the signal, and asks for no requeue.
bool is_interrupt(int signal);

// Whether it is SIG_IGN, as SIGHUP under nohup or SIGINT under a script's `&`. It then stays so.
bool is_ignored(int signal);

// Call after receiving SIGINT, with it blocked. A wrapper such as `timeout` delivers one Ctrl-C
// twice, so this waits briefly and discards the repeat.
void debounce_ctrl_c();

inline constexpr const char* kCtrlCNotice =
    "the job saves and stops after Ctrl-C; a second one ends it at once, without saving";

// Blocks them in this thread and all that it starts. Returns them as a set, to wait on.
sigset_t block_signals(const std::vector<int>& signals);
// Blocks SIGTERM and SIGUSR1. Call before any thread is started.
void block_stop_signals();

// For a training rank: also blocks SIGINT and SIGHUP. They kill it at once while it has nothing to
// save, as does a second Ctrl-C; under braidrun, the launcher does both. Construct it before any
// thread is started.
class StopSignals {
 public:
  StopSignals();

  // From here on there is something to save.
  void begin_steps() { *has_begun_ = true; }

 private:
  std::shared_ptr<std::atomic<bool>> has_begun_ = std::make_shared<std::atomic<bool>>(false);
};

// 0 if none is pending. Interrupts take precedence.
int pending_stop_signal();

// Unblocks and raises `signal`. Only a death by signal makes a shell abort its script.
[[noreturn]] void die_by_signal(int signal);

}  // namespace braid
