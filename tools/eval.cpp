#include "runtime/evaluation.h"
#include "tools/arguments.h"

namespace braid {
namespace {

constexpr const char* kEvalHelp = R"(Usage: braid eval CONFIG [key=value...]

Prints the validation loss and perplexity of the weights that `braid train` would start from: the
newest checkpoint in `output`, or else checkpoint.from, or else model.pretrained. It writes nothing,
and runs in any layout under braidrun.

Examples:
  braid eval configs/tiny.json train.eval_batches=100
  braid eval configs/tiny.json output=none checkpoint.from=runs/tiny/checkpoints/step-00000200
)";

}  // namespace

int eval_command(const Arguments& arguments) {
  const std::optional<Config> config = parse_config(arguments, "eval", kEvalHelp);
  if (config) evaluate_saved_weights(*config, RankEnvironment::read());
  return 0;
}

}  // namespace braid
