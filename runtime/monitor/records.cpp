#include "runtime/monitor/records.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "utils/host.h"

namespace braid {
namespace {

// The busiest expert's tokens over an even share.
double busiest_over_even(const std::vector<int64_t>& tokens) {
  const int64_t all = std::accumulate(tokens.begin(), tokens.end(), int64_t{0});
  return static_cast<double>(std::ranges::max(tokens) * std::ssize(tokens)) /
         static_cast<double>(all);
}

}  // namespace

Json fields_of(const ExpertRecord& record) {
  std::vector<double> loads(record.tokens.size());
  std::ranges::transform(record.tokens, loads.begin(), busiest_over_even);
  return {{"balance_loss", record.balance_loss},
          {"expert_load", std::ranges::max(loads)},
          {"expert_load_by_layer", loads}};
}

Json fields_of(const StepRecord& record) {
  Json fields{{"loss", record.loss},
              {"grad_norm", record.grad_norm},
              {"lr", record.lr},
              {"global_batch", record.global_batch},
              {"tokens_seen", record.tokens_seen},
              {"tokens_per_s", record.tokens_per_s},
              {"step_s", record.seconds}};
  for (const auto& [name, value] : record.metrics) fields[name] = value;
  if (record.param_norm) fields["param_norm"] = *record.param_norm;
  if (record.z_loss) fields["z_loss"] = *record.z_loss;
  if (record.mfu) fields["mfu"] = *record.mfu;
  if (record.peak_gib) fields["peak_gib"] = *record.peak_gib;
  if (record.experts) fields.update(fields_of(*record.experts));
  if (!record.island_losses.empty()) fields["island_losses"] = record.island_losses;
  return fields;
}

Json fields_of(const EvalRecord& record) {
  Json fields{{"loss", record.loss}};
  if (record.pairs) fields["pairs"] = *record.pairs;
  if (!record.pairs) fields["perplexity"] = std::exp(record.loss);
  fields["tokens"] = record.tokens;
  for (const auto& [name, value] : record.metrics) fields[name] = value;
  if (!record.set.empty()) fields["set"] = record.set;
  if (!record.island_losses.empty()) fields["island_losses"] = record.island_losses;
  return fields;
}

Json fields_of(const OuterSyncRecord& record) {
  return {{"tokens", record.tokens}, {"bytes", record.bytes}, {"meeting_s", record.seconds}};
}

Json make_record(std::string_view event, int64_t step, const Json& fields) {
  Json record{{"event", event}, {"step", step}};
  record.update(fields);
  record["time"] = unix_time();
  return record;
}

Json parse_record(const std::string& line) {
  Json record = parse_shallow(line);
  if (!record.contains("event")) record = nullptr;
  return record;
}

double number_in(const Json& record, const char* key) {
  return record.contains(key) && record.at(key).is_number() ? record.at(key).get<double>() : NAN;
}

std::string text_in(const Json& record, const char* key) {
  return record.contains(key) && record.at(key).is_string() ? record.at(key).get<std::string>()
                                                            : "";
}

bool next_line(std::istream& metrics, std::string& line) {
  constexpr size_t kLongestLine = 16 << 20;
  std::array<char, 1024> piece{};
  line.clear();
  while (true) {
    metrics.getline(piece.data(), piece.size());
    if (metrics.gcount() == 0) return !line.empty();
    const bool goes_on = metrics.fail();
    if (line.size() < kLongestLine)
      line.append(piece.data(), metrics.gcount() - (metrics.good() ? 1 : 0));
    if (!goes_on) return true;
    metrics.clear();
  }
}

}  // namespace braid
