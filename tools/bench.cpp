#include "runtime/bench/bench.h"

#include "runtime/bench/hardware_profiler.h"
#include "tools/arguments.h"
#include "utils/files.h"

namespace braid {
namespace {

constexpr const char* kBenchAbout =
    R"(Times a config's step by category and against its roofline, each kernel against a plain copy and,
under braidrun, each collective. It reads no data and writes no run. Without a config there is no
step, and the kernels have sizes of their own. With --profile it measures the hardware for `braid plan`.

Examples:
  braid bench configs/benchmarks/gpt2-124m.json train.precision=fp8
  braidrun --nproc-per-node 8 braid bench --only collectives
  braidrun --nproc-per-node 8 braid bench --profile cluster.json
)";

void choose_part(const std::string& part, int ranks, BenchOptions& options) {
  options.step = part == "step";
  options.kernels = part == "kernels";
  options.collectives = part == "collectives";
  if (!options.step && !options.kernels && !options.collectives)
    throw InputError("--only is '", part, "', but must be step, kernels or collectives");
  if (options.step && !options.has_model)
    throw InputError("--only step needs a config: braid bench CONFIG --only step");
  if (options.collectives && ranks == 1)
    throw InputError("--only collectives needs several ranks; start it under braidrun");
}

}  // namespace

int bench_command(const Arguments& arguments) {
  cxxopts::Options parser("braid bench", kBenchAbout);
  parser.custom_help("[CONFIG] [key=value...] [FLAGS]");
  auto add = parser.add_options();
  add("only", "step, kernels or collectives", text_value(), "PART");
  add("seconds", "roughly how long to time each part", text_value("5"), "S");
  add("profile", "write a hardware profile", text_value(), "FILE");
  add("json", "print one JSON object");
  const std::optional<cxxopts::ParseResult> flags = parse_known_flags(parser, arguments);
  if (!flags) return 0;
  const Arguments& words = flags->unmatched();
  const RankEnvironment environment = RankEnvironment::read();
  BenchOptions options{
      .has_model = !words.empty() && (words.front().find('=') == std::string::npos ||
                                      words.front().ends_with(".json")),
      .seconds = real_flag(*flags, "seconds", 3600),
      .as_json = (*flags)["json"].as<bool>()};
  if (const std::optional<std::string> file = text_flag(*flags, "profile")) {
    if (flags->count("only") > 0) throw InputError("--profile measures all; leave out --only");
    profile_hardware(config_of_device(words, "with --profile, bench"), environment,
                     expand_user(*file), options.seconds, options.as_json);
    return 0;
  }
  if (flags->count("only") > 1) throw InputError("--only is given twice; it takes one part");
  if (const auto part = text_flag(*flags, "only")) choose_part(*part, environment.world, options);
  const std::optional<Config> config =
      options.has_model ? parse_config(words, "bench", kBenchAbout, ConfigUse::measuring)
                        : config_of_device(words, "without a config first, bench");
  if (config) bench(*config, environment, options);
  return 0;
}

}  // namespace braid
