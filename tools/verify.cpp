#include "runtime/verify/verification.h"
#include "tools/arguments.h"

namespace braid {
namespace {

constexpr const char* kVerifyHelp = R"(Usage: braid verify CONFIG [key=value...]

Takes one step in the config's layout, takes it again in one process, and compares every gradient.
Start it as you would start `braid train`. It prints the worst tensors and a verdict, writes nothing,
and exits with 1 if they disagree. A model that one process could not hold is shortened.

Examples:
  braidrun --nproc-per-node 4 braid verify configs/tiny.json parallel.tensor=2 parallel.sequence=true
  braidrun --nproc-per-node 8 braid verify run.json train.precision=fp32
)";

}  // namespace

int verify_command(const Arguments& arguments) {
  const std::optional<Config> config = parse_config(arguments, "verify", kVerifyHelp);
  if (config) verify_layout(*config, RankEnvironment::read());
  return 0;
}

}  // namespace braid
