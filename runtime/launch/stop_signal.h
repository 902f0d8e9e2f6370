#pragma once

#include <csignal>

// SIGTERM and SIGUSR1 ask a job to save and stop. They are held pending and never handled, so they
// interrupt no system call.
namespace braid {

inline bool is_stop_signal(int signal) { return signal == SIGTERM || signal == SIGUSR1; }

// Call before any thread is started.
inline void hold_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

// 0 if none has come.
inline int pending_stop_signal() {
  sigset_t pending;
  sigpending(&pending);
  if (sigismember(&pending, SIGTERM) == 1) return SIGTERM;
  return sigismember(&pending, SIGUSR1) == 1 ? SIGUSR1 : 0;
}

}  // namespace braid
