#include "runtime/train/train.h"
#include "runtime/bootstrap/stop_signal.h"
#include "tools/arguments.h"
#include "utils/host.h"
#include "utils/signals.h"
#include "utils/standard_streams.h"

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
  if (!config) return 0;
  treat_standard_streams_as_logs();
  const int status = train(*config, environment);
  const int signal = pending_stop_signal();
  if (!is_interrupt(signal)) return status;
  // Another launcher would report a death by a signal as a crash.
  if (environment.world > 1 && !environment_variable(kLauncherFolderVariable))
    return kSignalStatus + signal;
  finish_standard_streams(status);
  die_by_signal(signal);
}

}  // namespace braid
