#pragma once

#include <csignal>
#include <thread>
#include <utility>

namespace braid {

// A shell's status for a program that a signal ended is this plus the signal.
inline constexpr int kSignalStatus = 128;

// Runs `task` on a detached thread with all signals blocked, so that it never receives a signal
// that other threads block, now or later.
template <class Task>
void start_signal_free_thread(Task task) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(std::move(task)).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace braid
