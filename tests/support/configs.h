#pragma once

#include "runtime/sources/load_config.h"
#include "tests/support/process.h"

namespace braid::test {

inline constexpr const char* kLeastConfig = R"({
  "model": {"layers": 4, "hidden": 96, "heads": 6},
  "data": {"train": ["a.txt"]},
  "train": {"steps": 100, "global_batch": 16}
})";

inline Config load_text(const std::string& text, const Words& overrides = {},
                        ConfigUse use = ConfigUse::running) {
  const TemporaryFolder folder;
  write_atomically(folder.path() / "mine.json", text);
  return load_config(folder.path() / "mine.json", overrides, use);
}

inline Config load_with(const Words& overrides) { return load_text(kLeastConfig, overrides); }

}  // namespace braid::test
