#include "tests/simulated_gpu/device/settings.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>

#include "tests/simulated_gpu/device/report.h"

namespace simulated_gpu {
namespace {

constexpr std::array<Card, 4> kCards{{
    {"a100", "Simulated NVIDIA A100-SXM4-80GB", 80, 108, 2048, 32, 163, 40, 81920},
    {"l40s", "Simulated NVIDIA L40S", 89, 142, 1536, 24, 99, 96, 46068},
    {"h100", "Simulated NVIDIA H100 80GB HBM3", 90, 132, 2048, 32, 227, 50, 81559},
    {"b200", "Simulated NVIDIA B200", 100, 148, 2048, 32, 227, 126, 183359},
}};

std::string variable(const char* name, const std::string& usual) {
  const char* const text = std::getenv(name);
  return text != nullptr ? text : usual;
}

// As in CUDA, the list ends at the first entry that names no GPU.
std::vector<int> visible_gpus(int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text(i, ',');
  std::istringstream list(variable("CUDA_VISIBLE_DEVICES", all));
  std::vector<int> gpus;
  for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < count; list.ignore()) gpus.push_back(gpu);
  return gpus;
}

Settings read_settings() {
  const std::string flag = variable("SIMULATED_GPU_CARD", "h100");
  const auto* const known = std::ranges::find(kCards, flag, &Card::flag);
  if (known == kCards.end()) fail("there is no card '", flag, "'");
  Card card = *known;
  card.memory_mib = std::stoull(variable("SIMULATED_GPU_MEMORY_MIB", text(card.memory_mib)));
  return {card, visible_gpus(std::stoi(variable("SIMULATED_GPU_COUNT", "8"))),
          std::stoull(variable("SIMULATED_GPU_VALUE_BYTES", text(SIZE_MAX)))};
}

std::map<std::string, int> read_faults() {
  std::map<std::string, int> calls_left;
  std::istringstream faults(variable("SIMULATED_GPU_BREAK", ""));
  for (std::string fault; faults >> fault;) {
    const size_t sign = fault.find('=');
    calls_left[fault.substr(0, sign)] =
        sign == std::string::npos ? 1 : std::stoi(fault.substr(sign + 1));
  }
  return calls_left;
}

}  // namespace

bool Settings::computes_everything() const { return value_bytes == SIZE_MAX; }

const Settings& settings() {
  static const Settings& read = *new Settings(read_settings());
  return read;
}

bool is_broken(const std::string& name) {
  static std::mutex mutex;
  static auto& calls_left = *new std::map(read_faults());
  const std::scoped_lock lock(mutex);
  const auto fault = calls_left.find(name);
  return fault != calls_left.end() && --fault->second <= 0;
}

}  // namespace simulated_gpu
