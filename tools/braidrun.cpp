#include <algorithm>
#include <cxxopts.hpp>
#include <filesystem>
#include <iostream>

#include "runtime/launch/store_server.h"
#include "runtime/launch/supervisor.h"
#include "utils/error.h"
#include "utils/host.h"

namespace braid {
namespace {

constexpr int kMostRanks = 1024;
constexpr int kLastPort = 65535;

cxxopts::Options launcher_options() {
  cxxopts::Options options(
      "braidrun",
      "Starts a program as the ranks of one machine, with torchrun's variables. If a rank fails, "
      "it\n"
      "ends the others and says which failed and why. For example:\n\n"
      "  braidrun --nproc-per-node 8 braid train configs/tiny.json parallel.tensor=2\n");
  options.custom_help("[FLAGS] PROGRAM [ARGUMENTS...]").set_width(100);
  auto add = options.add_options();
  add("nproc-per-node", "how many ranks", cxxopts::value<std::string>()->default_value("1"), "N");
  add("master-port", "the store's port on loopback; 0 takes a free one",
      cxxopts::value<std::string>()->default_value("0"), "PORT");
  add("standalone", "one machine, as is always so");
  add("h,help", "show this text");
  add("version", "show the version");
  return options;
}

struct CommandLine {
  std::vector<std::string> flags;    // with dashes for torchrun's underscores
  std::vector<std::string> command;  // the program and all after it, untouched
};

CommandLine split_at_program(const std::vector<std::string>& words) {
  CommandLine line;
  auto word = words.begin();
  while (word != words.end() && word->starts_with('-')) {
    std::string flag = *word++;
    if (flag == "--") break;
    std::replace(flag.begin(), std::ranges::find(flag, '='), '_', '-');
    line.flags.push_back(flag);
    const bool takes_value = flag == "--nproc-per-node" || flag == "--master-port";
    if (takes_value && word != words.end()) line.flags.push_back(*word++);
  }
  line.command.assign(word, words.end());
  return line;
}

cxxopts::ParseResult parse_flags(cxxopts::Options& options, const std::vector<std::string>& flags) {
  std::vector<const char*> arguments{"braidrun"};
  for (const std::string& flag : flags) arguments.push_back(flag.c_str());
  try {
    return options.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const std::exception& error) {
    throw InputError(error.what(), "; see braidrun --help");
  }
}

int number_flag(const cxxopts::ParseResult& flags, const std::string& name, int least, int most) {
  return whole_number("--" + name, flags[name].as<std::string>(), least, most);
}

// `braid` is the one that was built or installed with this launcher, whatever PATH says.
std::string locate(const std::string& program) {
  const auto beside = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "braid";
  return program == "braid" && std::filesystem::exists(beside) ? beside.string() : program;
}

int launch(const std::vector<std::string>& words) {
  CommandLine line = split_at_program(words);
  cxxopts::Options options = launcher_options();
  const cxxopts::ParseResult flags = parse_flags(options, line.flags);
  if (flags.count("help") > 0 || flags.count("version") > 0) {
    std::cout << (flags.count("help") > 0 ? options.help() : "braidrun " BRAID_VERSION "\n");
    return 0;
  }
  const int ranks = number_flag(flags, "nproc-per-node", 1, kMostRanks);
  if (line.command.empty()) {
    throw InputError("a program is missing, as in: braidrun --nproc-per-node 2 braid train CONFIG");
  }
  line.command.front() = locate(line.command.front());

  const Supervisor supervisor;
  const StoreServer store(number_flag(flags, "master-port", 0, kLastPort));
  return supervisor.run({line.command, ranks, StoreServer::kHost, store.port()});
}

}  // namespace
}  // namespace braid

int main(int argc, char** argv) {
  try {
    braid::exit_at_once(braid::launch({argv + 1, argv + argc}));
  } catch (const braid::InputError& error) {
    std::cerr << "braidrun: " << error.what() << '\n';
    return braid::kExitBadInput;
  } catch (const std::exception& error) {
    std::cerr << "braidrun: " << error.what() << '\n';
    return braid::kExitFailed;
  }
}
