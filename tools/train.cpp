#include "runtime/training.h"
#include "tools/arguments.h"

namespace braid {
namespace {

constexpr const char* kTrainHelp = R"(Usage: braid train CONFIG [key=value...]

Trains the model that a JSON config describes, or continues from the newest checkpoint in its
`output`, in any layout. Alone it is one rank; braidrun starts several.
An override's value is JSON or a bare string. `braid schema --markdown` lists the keys.

Examples:
  braid train configs/tiny.json data.train=book.txt train.steps=500
  braidrun --nproc-per-node 8 braid train configs/tiny.json parallel.tensor=2 parallel.pipeline=2
)";

}  // namespace

int train_command(const Arguments& arguments) {
  const RankEnvironment environment = RankEnvironment::read();
  const std::optional<Config> config = parse_config(arguments, "train", kTrainHelp);
  return config ? train(*config, environment) : 0;
}

}  // namespace braid
