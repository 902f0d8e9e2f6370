#include "runtime/bench/doctor.h"

#include "tools/arguments.h"

namespace braid {
namespace {

constexpr const char* kDoctorAbout =
    R"(Prints the versions and the devices, and checks each fused kernel against its reference. Under
braidrun every rank does so, and it also looks for a slow device or link. It exits with 1, and names
the rank, if something is wrong.

Examples:
  braid doctor train.device=cpu
  braidrun --nproc-per-node 8 braid doctor
)";

}  // namespace

int doctor_command(const Arguments& arguments) {
  cxxopts::Options parser("braid doctor", kDoctorAbout);
  parser.custom_help("[train.device=cpu] [FLAGS]");
  parser.add_options()("json", "print one JSON object");
  const std::optional<cxxopts::ParseResult> flags = parse_known_flags(parser, arguments);
  if (!flags) return 0;
  run_doctor(config_of_device(flags->unmatched(), "doctor"), RankEnvironment::read(),
             (*flags)["json"].as<bool>());
  return 0;
}

}  // namespace braid
