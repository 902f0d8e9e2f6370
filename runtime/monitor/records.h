#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "parallel/loss.h"
#include "utils/json_text.h"

namespace braid {

// The records of metrics.jsonl. This one is a step's MoE routing.
struct ExpertRecord {
  int64_t step = 0;
  std::vector<std::vector<int64_t>> tokens;  // by MoE layer, then by expert
  double balance_loss = 0;                   // the layers' mean, without its coefficient
};

struct StepRecord {
  int64_t step = 0;
  double lr = 0;
  int64_t tokens = 0;  // in this step
  int64_t tokens_seen = 0;
  int64_t global_batch = 1;
  int64_t samples_left = 0;  // for the later steps
  double loss = 0;
  double grad_norm = 0;
  bool applied = true;
  double votes = 0;
  double seconds = 0;
  double tokens_per_s = 0;
  std::optional<double> param_norm;  // on logged steps
  std::optional<double> z_loss;      // likewise, without its coefficient
  std::optional<double> mfu;         // on a GPU whose peak rate is known
  std::optional<double> peak_gib;    // on a GPU

  std::vector<LossMetric> metrics;      // of any loss but the next-token one
  std::optional<ExpertRecord> experts;  // on logged steps, if the model has any

  // During local steps: each island's loss, and the islands that skipped.
  std::vector<double> island_losses;
  std::vector<int> skipped_in;
};

struct StepLoss {
  int64_t step;
  double loss;
};

struct EvalRecord {
  int64_t step;
  double loss;
  int64_t tokens;                     // unmasked
  std::string set;                    // empty for data.split's
  std::vector<double> island_losses;  // between outer syncs
  std::optional<int64_t> pairs;  // if the loss is a mean over those, and so no log of a perplexity
  std::vector<LossMetric> metrics;
};

struct OuterSyncRecord {
  int64_t step;
  std::vector<int64_t> tokens;  // by island
  int64_t bytes;                // sent by all islands
  double seconds;               // of the last island to arrive
};

// JSON fields, without the step.
Json fields_of(const ExpertRecord& record);
Json fields_of(const StepRecord& record);
Json fields_of(const EvalRecord& record);
Json fields_of(const OuterSyncRecord& record);

// One line of the metrics, timestamped.
Json make_record(std::string_view event, int64_t step, const Json& fields);

// For reading the metrics back. A partial line, as a killed job may leave, gives null. A missing or
// non-finite number is NaN, and missing text is empty.
Json parse_record(const std::string& line);
double number_in(const Json& record, const char* key);
std::string text_in(const Json& record, const char* key);

// Like std::getline, but truncates a line that is far longer than any record.
bool next_line(std::istream& metrics, std::string& line);

}  // namespace braid
