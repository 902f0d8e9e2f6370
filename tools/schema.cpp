#include <iostream>

#include "runtime/config/reference.h"
#include "tools/arguments.h"

namespace braid {
namespace {

constexpr const char* kSchemaAbout =
    R"(Prints the JSON Schema of a config. An editor then completes, explains and checks the keys of a
config that names the file, as in "$schema": "./braid.schema.json".

Examples:
  braid schema > braid.schema.json
  braid schema --markdown | grep optimizer
)";

}  // namespace

int schema_command(const Arguments& arguments) {
  cxxopts::Options options("braid schema", kSchemaAbout);
  options.add_options()("markdown", "print the keys as tables instead");
  if (const auto flags = parse_flags(options, arguments, {})) {
    std::cout << ((*flags)["markdown"].as<bool>() ? config_reference()
                                                  : json_text(config_schema(), 2) + '\n');
  }
  return 0;
}

}  // namespace braid
