#include "runtime/health/report_line.h"

#include <algorithm>
#include <ctime>
#include <functional>
#include <iomanip>

#include "utils/text.h"

namespace braid {
namespace {

using ValueOf = std::function<std::optional<double>(const Elapsed&)>;
using ValueAndRank = std::pair<double, size_t>;

std::vector<ValueAndRank> ascending(std::span<const RankReport> reports, const ValueOf& value_of) {
  std::vector<ValueAndRank> values;
  for (size_t rank = 0; rank < reports.size(); ++rank) {
    if (const auto value = value_of(reports[rank].elapsed)) values.emplace_back(*value, rank);
  }
  std::ranges::sort(values);
  return values;
}

std::string item_text(ValueAndRank item, const char* unit) {
  return concat(fixed(item.first, 2), unit, '/', item.second);
}

std::string list_text(std::span<const ValueAndRank> items) {
  std::string text;
  for (const ValueAndRank& item : items) text += concat(' ', item_text(item, ""), ',');
  return text;
}

std::string local_time_text() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  return concat(std::put_time(localtime_r(&now, &local), "[%Y-%m-%d %H:%M:%S]"));
}

}  // namespace

std::string report_lines(std::span<const RankReport> reports, const LineOptions& options) {
  std::string text = local_time_text();
  const auto add = [&](const char* name, const char* unit, const ValueOf& value_of) {
    std::vector<ValueAndRank> values = ascending(reports, value_of);
    if (values.empty()) return values;
    text += concat(" | Mn", name, "/Rnk: ", item_text(values.front(), unit), " | Mx", name,
                   "/Rnk: ", item_text(values.back(), unit));
    return values;
  };
  const auto steps = static_cast<double>(options.steps);
  add("Rtt", "ms", [&](const Elapsed& rank) { return rank.compute_ms / steps; });
  add("Pwr", "W", [](const Elapsed& rank) { return rank.gpu.power_w; });
  add("Tmp", "C", [](const Elapsed& rank) { return rank.gpu.temperature_c; });
  add("Utl", "%", [](const Elapsed& rank) { return rank.gpu.utilization_percent; });
  add("Clk", "MHz", [](const Elapsed& rank) { return rank.gpu.clock_mhz; });
  add("DRtt", "ms", [](const Elapsed& rank) { return rank.longest_loading_ms; });
  const std::vector<ValueAndRank> rates = add("Etpt", "TF", [&](const Elapsed& rank) {
    return rank.compute_ms > 0 ? std::optional(options.flops_per_rank / (rank.compute_ms * 1e9))
                               : std::nullopt;
  });
  text += '\n';
  if (options.mmcnt <= 1 || options.mmcnt >= std::ssize(rates)) return text;
  return concat(text, "^^^^ Bottom ", options.mmcnt,
                " Ranks with lowest  Etpt(TF):", list_text(std::span(rates).first(options.mmcnt)),
                "\n^^^^ Top    ", options.mmcnt,
                " Ranks with highest Etpt(TF):", list_text(std::span(rates).last(options.mmcnt)),
                '\n');
}

}  // namespace braid
