#include "runtime/bootstrap/stop_signal.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/bootstrap/environment.h"
#include "utils/host.h"
#include "utils/notice.h"
#include "utils/signals.h"

namespace braid {
namespace {

constexpr std::chrono::milliseconds kCtrlCDebounce{150};

sigset_t signal_set(const std::vector<int>& signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

// A pending signal hides its repeats, so an interrupt is consumed and this proxy left pending.
int proxy_signal(int interrupt) { return SIGRTMIN + interrupt; }

[[noreturn]] void handle_interrupts(const sigset_t& interrupts, const std::atomic<bool>& has_begun,
                                    bool prints) {
  for (bool has_had_ctrl_c = false;;) {
    const int signal = sigwaitinfo(&interrupts, nullptr);
    if (signal < 0) continue;
    if (!has_begun || (signal == SIGINT && std::exchange(has_had_ctrl_c, true)))
      die_by_signal(signal);
    kill(getpid(), proxy_signal(signal));
    if (signal != SIGINT) continue;
    debounce_ctrl_c();
    if (prints) print_notice(kCtrlCNotice);
  }
}

}  // namespace

bool is_stop_signal(int signal) { return std::ranges::count(kStopSignals, signal) > 0; }

bool is_interrupt(int signal) { return signal == SIGINT || signal == SIGHUP || signal == SIGQUIT; }

bool is_ignored(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

void debounce_ctrl_c() {
  std::this_thread::sleep_for(kCtrlCDebounce);
  const sigset_t set = signal_set({SIGINT});
  const timespec no_time{};
  sigtimedwait(&set, nullptr, &no_time);
}

sigset_t block_signals(const std::vector<int>& signals) {
  const sigset_t set = signal_set(signals);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return set;
}

void block_stop_signals() { block_signals({SIGTERM, SIGUSR1}); }

StopSignals::StopSignals() {
  block_stop_signals();
  std::vector<int> interrupts{SIGINT, SIGHUP};
  std::erase_if(interrupts, is_ignored);
  const sigset_t set = block_signals(interrupts);
  if (environment_variable(kLauncherFolderVariable)) return;
  block_signals({proxy_signal(SIGINT), proxy_signal(SIGHUP)});
  start_signal_free_thread([set, has_begun = has_begun_, prints = is_rank_zero()] {
    handle_interrupts(set, *has_begun, prints);
  });
}

int pending_stop_signal() {
  sigset_t pending;
  sigpending(&pending);
  const auto found = std::ranges::find_if(kStopSignals, [&](int signal) {
    return sigismember(&pending, signal) == 1 ||
           (is_interrupt(signal) && sigismember(&pending, proxy_signal(signal)) == 1);
  });
  return found != kStopSignals.end() ? *found : 0;
}

void die_by_signal(int signal) {
  const sigset_t set = signal_set({signal});
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  raise(signal);
  std::_Exit(kSignalStatus + signal);  // PID 1 of a container survives the signal
}

}  // namespace braid
