#include <csignal>
#include <iostream>

#include "runtime/launcher/agent.h"
#include "utils/error.h"
#include "utils/host.h"

namespace braid {
namespace {

int launch(const std::vector<std::string>& words) {
  const Flags flags(words);
  if (flags.has("help") || flags.has("version")) {
    std::cout << (flags.has("help") ? Flags::help() : "braidrun " BRAID_VERSION "\n");
    return 0;
  }
  return run_node(flags);
}

}  // namespace
}  // namespace braid

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);  // a closed console must not end the job
  braid::fill_closed_standard_streams();
  try {
    braid::exit_at_once(braid::launch({argv + 1, argv + argc}));
  } catch (const braid::InputError& error) {
    std::cerr << "braidrun: " << error.what() << '\n';
    braid::exit_at_once(braid::kExitBadInput);
  } catch (const std::exception& error) {
    std::cerr << "braidrun: " << error.what() << '\n';
    braid::exit_at_once(braid::kExitFailed);
  }
}
