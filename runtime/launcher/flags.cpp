#include "runtime/launcher/flags.h"

#include <getopt.h>

#include <algorithm>
#include <array>
#include <iomanip>

#include "utils/error.h"
#include "utils/host.h"

namespace braid {
namespace {

struct FlagSpec {
  const char* name;
  const char* value;  // null for a switch
  const char* help;
  char letter = 0;
};

constexpr auto kFlagSpecs = std::to_array<FlagSpec>({
    {"nproc-per-node", "N", "ranks on this node: a number, gpu, cpu or auto (1)"},
    {"nnodes", "N|MIN:MAX", "nodes; with a range the job shrinks and grows (1)"},
    {"max-restarts", "N", "after failures (3 for braid train, else 0)"},
    {"shutdown-timeout", "S", "for the ranks to stop after a signal (300, after any save)"},
    {"signals-to-handle", "LIST", "(SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1)"},
    {"monitor-interval", "S", "between looks at the ranks and the other nodes (0.1)"},
    {"rdzv-backend", "NAME", "static: nodes have numbers; c10d: they get them (static)"},
    {"rdzv-endpoint", "HOST:PORT", "where the nodes meet (port 29400 for c10d)"},
    {"rdzv-id", "ID", "the job's name, the same on all nodes (none)"},
    {"rdzv-conf", "K=V,...", "join_timeout, last_call_timeout, is_host and others"},
    {"node-rank", "N", "static: this node's number (0)"},
    {"master-addr", "HOST", "static: node 0 (127.0.0.1)"},
    {"master-port", "PORT", "static: its port (29500; on one node, a free one)"},
    {"local-addr", "HOST", "on the first node: the address that ranks are given for it"},
    {"standalone", nullptr, "one node, on a free port, whatever the flags above say"},
    {"numa-binding", "MODE", "node, socket, exclusive, core-complex or off (node)"},
    {"virtual-local-rank", nullptr, "each rank sees only its own GPU, and LOCAL_RANK=0"},
    {"role", "NAME", "for ROLE_NAME and the prefix of --tee (default)"},
    {"log-dir", "DIR", "for logs and error files (a temporary folder)"},
    {"redirects", "N", "to files: 1 stdout, 2 stderr, 3 both, or by rank as 0:1,1:3", 'r'},
    {"tee", "N", "the same, and to the console with a prefix", 't'},
    {"local-ranks-filter", "LIST", "the local ranks shown on the console (all)"},
    {"duplicate-stdout-filters", "LIST", "copy teed lines that have one of these to a file"},
    {"duplicate-stderr-filters", "LIST", "the same, for stderr"},
    {"module", nullptr, "PROGRAM is a Python module", 'm'},
    {"no-python", nullptr, "run even a .py file directly"},
    {"run-path", nullptr, "PROGRAM is a Python script, whatever its name"},
    {"start-method", "NAME", "for Python programs, each of which gets a new interpreter"},
    {"logs-specs", "NAME", "only `default`"},
    {"event-log-handler", "NAME", "only `null`"},
    {"version", nullptr, "show the version"},
    {"help", nullptr, "show this text", 'h'},
});

constexpr int kFirstFlagCode = 256;

const FlagSpec& spec_of(int code) {
  return code >= kFirstFlagCode ? kFlagSpecs.at(code - kFirstFlagCode)
                                : *std::ranges::find(kFlagSpecs, code, &FlagSpec::letter);
}

InputError unknown_flag(const std::string& word) {
  const std::string name = replace_all(word.substr(0, word.find('=')), "_", "-");
  const FlagSpec& nearest = *std::ranges::min_element(kFlagSpecs, {}, [&](const FlagSpec& spec) {
    return edit_distance(name, concat("--", spec.name));
  });
  if (name == concat("--", nearest.name)) return InputError(name, " takes no value");
  return InputError("unknown flag ", name, ". Did you mean --", nearest.name,
                    "? See braidrun --help");
}

}  // namespace

Flags::Flags(const std::vector<std::string>& words) {
  read_variables();
  std::vector<std::string> all{"braidrun"};
  all.insert(all.end(), words.begin(), words.end());
  std::vector<char*> arguments(all.size() + 1);
  std::ranges::transform(all, arguments.begin(), [](std::string& word) { return word.data(); });
  // getopt_long's table, with both spellings. Like torchrun's parser, it takes a unique prefix.
  std::array<std::string, kFlagSpecs.size()> underscored;
  std::array<option, 2 * kFlagSpecs.size() + 1> options{};
  for (size_t i = 0; i < kFlagSpecs.size(); ++i) {
    const FlagSpec& spec = kFlagSpecs[i];
    underscored[i] = replace_all(spec.name, "-", "_");
    const int takes = spec.value != nullptr ? required_argument : no_argument;
    const int code = spec.letter != 0 ? spec.letter : kFirstFlagCode + static_cast<int>(i);
    options[2 * i] = {spec.name, takes, nullptr, code};
    options[2 * i + 1] = {underscored[i].c_str(), takes, nullptr, code};
  }
  optind = 0;
  for (int at = 1;; at = optind) {
    const int code = getopt_long(static_cast<int>(all.size()), arguments.data(),
                                 "+:hmr:t:", options.data(), nullptr);
    if (code == -1) break;
    if (code == '?') throw unknown_flag(all.at(at));
    if (code == ':') throw InputError(all.at(at), " needs a value; see braidrun --help");
    const FlagSpec& spec = spec_of(code);
    given_[spec.name] = {optarg != nullptr ? optarg : "", concat("--", spec.name)};
  }
  command_.assign(all.begin() + optind, all.end());
}

void Flags::read_variables() {
  for (const FlagSpec& spec : kFlagSpecs) {
    std::string name = "PET_" + replace_all(spec.name, "-", "_");
    std::ranges::transform(name, name.begin(),
                           [](unsigned char letter) { return std::toupper(letter); });
    const std::optional<std::string> value = environment_variable(name.c_str());
    if (value && (spec.value != nullptr || parse_int(name, *value, INT32_MIN, INT32_MAX) != 0))
      given_[spec.name] = {*value, name};
  }
}

std::optional<std::string> Flags::find(const std::string& name) const {
  return has(name) && !given_.at(name).value.empty() ? std::optional(given_.at(name).value)
                                                     : std::nullopt;
}

std::string Flags::source(const std::string& name) const {
  return has(name) ? given_.at(name).source : "--" + name;
}

std::string Flags::help() {
  std::string text = R"(Usage: braidrun [FLAGS] PROGRAM [ARGUMENTS...]

Starts a program as this node's ranks of a job, as torchrun does. If a rank fails, it says which and
why, and starts the job again. SIGTERM or SIGUSR1 makes `braid train` save and exit with status 75.
Ctrl-C or a closed terminal saves too, and a second Ctrl-C ends the job at once.

Examples:
  braidrun --nproc-per-node 8 braid train configs/tiny.json parallel.tensor=2
  braidrun --nproc-per-node gpu --nnodes 4 --rdzv-backend c10d --rdzv-endpoint node1 braid train ...

Flags may be spelt with underscores, or given as variables such as PET_NPROC_PER_NODE.

)";
  for (const FlagSpec& spec : kFlagSpecs) {
    const std::string usage = concat(spec.letter != 0 ? concat('-', spec.letter, ", ") : "", "--",
                                     spec.name, ' ', spec.value != nullptr ? spec.value : "");
    text += concat("  ", std::left, std::setw(33), usage, spec.help, '\n');
  }
  return text;
}

}  // namespace braid
