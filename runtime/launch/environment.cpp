#include "runtime/launch/environment.h"

#include <cstdlib>
#include <limits>

#include "utils/error.h"
#include "utils/host.h"

namespace braid {
namespace {

std::string needed_variable(const char* name) {
  std::optional<std::string> value = environment_variable(name);
  if (!value) {
    throw InputError("WORLD_SIZE is set but ", name,
                     " is not; start the job with braidrun, or unset WORLD_SIZE");
  }
  return *value;
}

int number_variable(const char* name, int least, int most, std::optional<int> fallback = {}) {
  if (fallback && !environment_variable(name)) return *fallback;
  return whole_number(name, needed_variable(name), least, most);
}

double read_launch_time() {
  const std::optional<std::string> text = environment_variable(kLaunchTimeVariable);
  return text ? real_number(kLaunchTimeVariable, *text, 0, 1e11) : process_start_time();
}

}  // namespace

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return {};
  return value;
}

RankEnvironment RankEnvironment::read() {
  constexpr int kMost = std::numeric_limits<int>::max();
  RankEnvironment found;
  found.launch_time = read_launch_time();
  found.world = number_variable("WORLD_SIZE", 1, kMost, 1);
  if (found.world == 1) return found;
  found.rank = number_variable("RANK", 0, found.world - 1);
  found.local_world = number_variable("LOCAL_WORLD_SIZE", 1, found.world);
  found.local_rank = number_variable("LOCAL_RANK", 0, found.local_world - 1);
  found.store_host = needed_variable("MASTER_ADDR");
  found.store_port = number_variable("MASTER_PORT", 1, std::numeric_limits<uint16_t>::max());
  found.launcher_serves_store = environment_variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  found.attempt = number_variable("TORCHELASTIC_RESTART_COUNT", 0, kMost, 0);
  return found;
}

}  // namespace braid
