#pragma once

#include <array>
#include <atomic>
#include <csignal>
#include <memory>

// The signals that ask a job to save and stop. They are held pending and never handled, so they
// interrupt no system call.
namespace braid {

inline constexpr std::array kStopSignals{SIGINT, SIGHUP, SIGTERM, SIGUSR1};
bool is_stop_signal(int signal);

// A terminal's. The job does not ask to be run again, and its status is a shell's for that signal.
bool is_interrupt(int signal);

// As nohup leaves SIGHUP, and a script's `&` SIGINT. Such a signal keeps that meaning.
bool is_ignored(int signal);

// Call after taking a SIGINT, with that blocked. A wrapper such as `timeout` passes one Ctrl-C on
// twice, so this waits a moment and discards the repeats.
void debounce_ctrl_c();

inline constexpr const char* kCtrlCNotice =
    "the job saves and stops after Ctrl-C; a second one ends it at once, without saving";

// Holds SIGTERM and SIGUSR1. Call before any thread is started.
void block_stop_signals();

// Holds SIGINT and SIGHUP as well, for a rank that trains. They end it at once while it has nothing
// to save, and so does a second Ctrl-C; under braidrun, the launcher sees to both. Make it before
// any thread is started.
class StopSignals {
 public:
  StopSignals();

  // From here on there is something to save.
  void begin_steps() { *has_begun_ = true; }

 private:
  std::shared_ptr<std::atomic<bool>> has_begun_ = std::make_shared<std::atomic<bool>>(false);
};

// 0 if none has come. An interrupt goes before the others.
int pending_stop_signal();

// Ends the process as if it had never held `signal`. Only then does a shell give up its script.
[[noreturn]] void die_by_signal(int signal);

}  // namespace braid
