#include <c10/util/Exception.h>
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <exception>
#include <iostream>

#include "runtime/launch/error_report.h"
#include "tools/commands.h"
#include "utils/error.h"

namespace braid {
namespace {

constexpr const char* kHelp = R"(Usage: braid COMMAND [ARGUMENTS...]

Commands:
  train CONFIG [key=value...]   train a model

`braid COMMAND --help` says more, and `braid --version` gives the version.
)";

[[noreturn]] void report_uncaught_exception() {
  try {
    if (const std::exception_ptr error = std::current_exception()) std::rethrow_exception(error);
  } catch (const InputError& error) {
    exit_with_error(error.what(), kExitBadInput);
  } catch (const c10::Error& error) {
    exit_with_error(error.what_without_backtrace(), kExitFailed);
  } catch (const std::exception& error) {
    exit_with_error(error.what(), kExitFailed);
  }
  std::abort();
}

// If one of the first three descriptors is closed, the next file takes its place and its text.
void fill_closed_standard_streams() {
  int descriptor = 0;
  while (descriptor >= 0 && descriptor <= STDERR_FILENO) descriptor = open("/dev/null", O_RDWR);
  close(descriptor);
}

void run_command(const std::vector<std::string>& words) {
  if (words.empty()) throw InputError("a command is missing, as in: braid train CONFIG");
  const std::string& command = words.front();
  if (command == "--help" || command == "-h") {
    std::cout << kHelp;
  } else if (command == "--version") {
    std::cout << "braid " BRAID_VERSION "\n";
  } else if (command == "train") {
    train_command({words.begin() + 1, words.end()});
  } else {
    throw InputError("unknown command '", command, "'. Did you mean train?");
  }
}

}  // namespace
}  // namespace braid

// NOLINTNEXTLINE(bugprone-exception-escape): see below
int main(int argc, char** argv) {
  // Errors are left uncaught on purpose. Then the stack is not unwound, so the report is written
  // while the connections are still open, before any peer can fail; and other threads' errors are
  // reported too.
  std::set_terminate(braid::report_uncaught_exception);
  std::signal(SIGPIPE, SIG_IGN);  // a closed console or socket must not end training without a word
  braid::fill_closed_standard_streams();
  braid::run_command({argv + 1, argv + argc});
}
