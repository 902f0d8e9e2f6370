#include "utils/host.h"

#include <sched.h>
#include <sys/utsname.h>

#include <chrono>

namespace braid {

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace braid
