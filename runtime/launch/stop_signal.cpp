#include "runtime/launch/stop_signal.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/launch/environment.h"
#include "utils/host.h"
#include "utils/notice.h"
#include "utils/signals.h"

namespace braid {
namespace {

constexpr std::chrono::milliseconds kTimeOfOneCtrlC{150};

sigset_t set_of(const std::vector<int>& signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

void hold(const std::vector<int>& signals) {
  const sigset_t set = set_of(signals);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
}

// A pending signal hides its repeats. So an interrupt is taken, and this is left pending for it.
int stand_in_for(int interrupt) { return SIGRTMIN + interrupt; }

[[noreturn]] void take_interrupts(const sigset_t& interrupts, const std::atomic<bool>& has_begun,
                                  bool speaks) {
  for (bool has_had_ctrl_c = false;;) {
    const int signal = sigwaitinfo(&interrupts, nullptr);
    if (signal < 0) continue;
    if (!has_begun || (signal == SIGINT && std::exchange(has_had_ctrl_c, true))) die_of(signal);
    kill(getpid(), stand_in_for(signal));
    if (signal != SIGINT) continue;
    discard_echoes_of_ctrl_c();
    if (speaks) print_notice(kCtrlCNotice);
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

void discard_echoes_of_ctrl_c() {
  std::this_thread::sleep_for(kTimeOfOneCtrlC);
  const sigset_t set = set_of({SIGINT});
  const timespec no_time{};
  sigtimedwait(&set, nullptr, &no_time);
}

void hold_stop_signals() { hold({SIGTERM, SIGUSR1}); }

StopSignals::StopSignals() {
  hold_stop_signals();
  std::vector<int> interrupts{SIGINT, SIGHUP};
  std::erase_if(interrupts, is_ignored);
  hold(interrupts);
  if (environment_variable(kLauncherFolderVariable)) return;
  hold({stand_in_for(SIGINT), stand_in_for(SIGHUP)});
  start_signal_free_thread(
      [set = set_of(interrupts), has_begun = has_begun_, speaks = is_first_rank()] {
        take_interrupts(set, *has_begun, speaks);
      });
}

int pending_stop_signal() {
  sigset_t pending;
  sigpending(&pending);
  const auto found = std::ranges::find_if(kStopSignals, [&](int signal) {
    return sigismember(&pending, signal) == 1 ||
           (is_interrupt(signal) && sigismember(&pending, stand_in_for(signal)) == 1);
  });
  return found != kStopSignals.end() ? *found : 0;
}

void die_of(int signal) {
  const sigset_t set = set_of({signal});
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
  raise(signal);
  std::_Exit(kSignalStatus + signal);  // a container's first process is immune
}

}  // namespace braid
