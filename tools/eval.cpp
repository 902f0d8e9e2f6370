#include "runtime/checkpoint/catalog.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/train/evaluation.h"
#include "tools/arguments.h"
#include "utils/files.h"
#include "utils/run_files.h"

namespace braid {
namespace {

constexpr const char* kEvalHelp = R"(Usage: braid eval RUN|CONFIG [key=value...]

Prints the validation loss and perplexity of a run's newest checkpoint, or a given one, by the run's
own config. Given a config, it takes the weights that `braid train` would start from: the newest
checkpoint in `output`, or else checkpoint.from, or else model.pretrained. It writes nothing, and
runs in any layout under braidrun.

Examples:
  braid eval runs/tiny train.eval_samples=4096
  braid eval runs/tiny/checkpoints/step-00000200
)";

bool is_run_or_its_checkpoint(const std::filesystem::path& path) {
  if (std::error_code ignored; !is_directory(path, ignored)) return false;
  const std::filesystem::path run = enclosing_run(path).value_or(path);
  return is_present(run / kRunConfigName) &&
         (is_present(run / kMetricsName) || !Catalog(run).list().empty());
}

void refuse_lone_checkpoint(const std::filesystem::path& path) {
  if (is_run_or_its_checkpoint(path) || !is_present(path / kManifestName)) return;
  throw InputError("'", path.string(),
                   "' is a checkpoint without its run, which has the config. Give a config, with ",
                   shell_quote("checkpoint.from=" + path.string()),
                   " and an output that has no run");
}

}  // namespace

int eval_command(const Arguments& arguments) {
  if (!arguments.empty()) refuse_lone_checkpoint(arguments.front());
  const RankEnvironment environment = RankEnvironment::read();
  const std::optional<Config> config =
      !arguments.empty() && is_run_or_its_checkpoint(arguments.front())
          ? config_to_evaluate(arguments.front(), {arguments.begin() + 1, arguments.end()},
                               environment.world)
          : parse_config(arguments, "eval", kEvalHelp);
  if (config) evaluate_saved_weights(*config, environment);
  return 0;
}

}  // namespace braid
