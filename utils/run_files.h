#pragma once

// The file names within a run folder.
namespace braid {

inline constexpr const char* kRunConfigName = "config.json";
inline constexpr const char* kMetricsName = "metrics.jsonl";
inline constexpr const char* kDataRecordName = "data-fingerprints.json";
inline constexpr const char* kReferenceName = "reference.safetensors";
inline constexpr const char* kUrlName = "monitor.url";
inline constexpr const char* kLockName = "lock";
inline constexpr const char* kTensorBoardName = "tensorboard";
inline constexpr const char* kDrillsName = "drills";
inline constexpr const char* kTraceName = "trace.json";
inline constexpr const char* kRankTracesName = "traces";
inline constexpr const char* kRestartsName = "restarts";

}  // namespace braid
