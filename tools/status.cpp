#include <iostream>

#include "runtime/monitor/run_status.h"
#include "tools/arguments.h"

namespace braid {

int status_command(const Arguments& arguments) {
  cxxopts::Options options(
      "braid status",
      "Says how far the run in a folder is, who is slow and what last went wrong. It reads\n"
      "only that folder, so it works on a login node.\n\nExamples:\n"
      "  braid status runs/tiny\n");
  if (const auto flags = parse_flags(options, arguments, {"RUN"})) {
    show_run_status((*flags)["RUN"].as<std::string>(), std::cout);
  }
  return 0;
}

}  // namespace braid
