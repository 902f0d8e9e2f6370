#include "runtime/health/verdict.h"

#include "utils/text.h"

namespace braid {
namespace {

std::string slowness_text(double slowdown, const Diagnosis& diagnosis) {
  return concat(slowdown < 2 ? concat(fixed((slowdown - 1) * 100, 0), "% slower")
                             : concat(fixed(slowdown, 1), " times as slow"),
                ", from ", name_of(diagnosis.cause), ": ", diagnosis.evidence);
}

void add_readings(Json& json, const GpuReadings& gpu) {
  if (gpu.temperature_c) json["temperature_c"] = *gpu.temperature_c;
  if (gpu.power_w) json["power_w"] = *gpu.power_w;
  if (gpu.utilization_percent) json["utilization_percent"] = *gpu.utilization_percent;
  if (gpu.clock_mhz) json["clock_mhz"] = *gpu.clock_mhz;
  if (gpu.throttle_bits) json["throttle_reasons"] = gpu.throttle_reasons();
}

}  // namespace

const char* name_of(Cause cause) {
  constexpr std::array kNames{"compute", "data", "throttling", "network", "experts"};
  return kNames.at(static_cast<size_t>(cause));
}

std::vector<int> Verdict::stragglers() const {
  std::vector<int> found;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (ranks[rank].diagnosis) found.push_back(rank);
  }
  return found;
}

Json rank_json(const Roster& roster, const Verdict& verdict, int rank) {
  const RankIdentity& identity = roster.ranks.at(rank);
  const Coordinates place = roster.topology.coordinates(rank);
  Json json{{"rank", rank},
            {"host", identity.host},
            {"local_rank", identity.local_rank},
            {"gpu_uuid", identity.gpu_uuid ? Json(*identity.gpu_uuid) : Json()},
            {"island", place.island},
            {"stage", place.stage},
            {"data_rank", place.data},
            {"tensor_rank", place.tensor},
            {"context_rank", place.context},
            {"expert_rank", place.expert},
            {"compute_ms", nullptr},
            {"data_ms", nullptr},
            {"slowdown", nullptr},
            {"cause", nullptr}};
  if (verdict.ranks.empty()) return json;
  const RankVerdict& found = verdict.ranks.at(rank);
  json["compute_ms"] = found.compute_ms;
  json["data_ms"] = found.loading_ms;
  json["slowdown"] = found.slowdown;
  if (found.expert_load) json["expert_load"] = *found.expert_load;
  if (found.diagnosis) {
    json["cause"] = name_of(found.diagnosis->cause);
    json["evidence"] = found.diagnosis->evidence;
  }
  add_readings(json, found.gpu);
  return json;
}

Json slowdown_json(const JobSlowdown& job) {
  return {{"slowdown", job.slowdown},
          {"cause", name_of(job.diagnosis.cause)},
          {"evidence", job.diagnosis.evidence}};
}

std::string straggler_text(const Roster& roster, const Verdict& verdict, int rank) {
  const RankVerdict& found = verdict.ranks.at(rank);
  if (!found.diagnosis) throw std::invalid_argument(concat("rank ", rank, " is no straggler"));
  const RankIdentity& place = roster.ranks.at(rank);
  return concat("rank ", rank, " (", place.host,
                place.gpu_uuid ? concat(", GPU ", place.local_rank) : "", ")",
                in_island_text(roster.topology, rank), " is ",
                slowness_text(found.slowdown, *found.diagnosis));
}

std::string slowdown_text(const JobSlowdown& job) {
  return "the whole job is " + slowness_text(job.slowdown, job.diagnosis);
}

}  // namespace braid
