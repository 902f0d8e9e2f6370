#pragma once

#include <gtest/gtest.h>

#include "parallel/mesh.h"

namespace braid::test {

enum class Wire : uint8_t { threads, gloo, nccl };

using RankBody = std::function<void(const Mesh&)>;

// Runs `body` on every rank, as threads. Throws std::runtime_error with the first failure.
void run_threads(Topology topology, const RankBody& body);

// For Gloo and NCCL, braidrun starts this very test again as each rank; so a test calls this once.
// For NCCL without a GPU, it skips the test.
void run_ranks(Wire wire, Topology topology, const RankBody& body);

// A fixture for the tests that run over every transport.
using OnEachWire = testing::TestWithParam<Wire>;
inline auto all_wires() { return testing::Values(Wire::threads, Wire::gloo, Wire::nccl); }
std::string wire_name(const testing::TestParamInfo<Wire>& info);

}  // namespace braid::test
