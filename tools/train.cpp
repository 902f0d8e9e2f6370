#include <iostream>

#include "runtime/config/load.h"
#include "runtime/trainer.h"
#include "tools/commands.h"
#include "utils/error.h"

namespace braid {
namespace {

constexpr const char* kTrainHelp = R"(Usage: braid train CONFIG [key=value...]

Trains the model that a JSON config describes. Alone it is one rank; braidrun starts several.
An override's value is JSON or a bare string. docs/configuration.md lists the keys.

Examples:
  braid train configs/tiny.json data.train=book.txt train.steps=500
  braidrun --nproc-per-node 8 braid train configs/tiny.json parallel.tensor=2 parallel.pipeline=2
)";

}  // namespace

void train_command(const std::vector<std::string>& arguments) {
  for (const std::string& word : arguments) {
    if (word == "--help" || word == "-h") {
      std::cout << kTrainHelp;
      return;
    }
  }
  if (arguments.empty()) throw InputError("a config is missing: braid train CONFIG [key=value...]");
  const std::string& file = arguments.front();
  const RankEnvironment environment = RankEnvironment::read();
  if (environment.world > 1 && std::filesystem::is_fifo(file)) {
    throw InputError("config: '", file,
                     "' is a pipe, which only one rank can read; save it to a file");
  }
  train(load_config(file, {arguments.begin() + 1, arguments.end()}), environment);
}

}  // namespace braid
