#include <iostream>

#include "runtime/launcher/agent.h"
#include "utils/error.h"
#include "utils/host.h"
#include "utils/printable.h"
#include "utils/standard_streams.h"

namespace braid {
namespace {

int launch(const std::vector<std::string>& words) {
  const Flags flags(words);
  if (flags.has("help") || flags.has("version")) {
    std::cout << (flags.has("help") ? Flags::help() : "braidrun " BRAID_VERSION "\n");
    return 0;
  }
  treat_standard_streams_as_logs();
  return run_agent(flags);
}

}  // namespace
}  // namespace braid

int main(int argc, char** argv) {
  braid::take_over_standard_streams("braidrun");
  try {
    braid::fast_exit(braid::launch({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    std::cerr << braid::concat("braidrun: ", braid::printable(error.what()), '\n');
    const bool is_bad_input = dynamic_cast<const braid::InputError*>(&error) != nullptr;
    braid::fast_exit(is_bad_input ? braid::kExitBadInput : braid::kExitFailed);
  }
}
