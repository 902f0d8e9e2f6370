#pragma once

#include <gtest/gtest.h>

#include "parallel/mesh.h"

namespace braid::test {

enum class TransportKind : uint8_t { threads, gloo, nccl };

using RankBody = std::function<void(const Mesh&)>;

// Runs `body` on every rank, as threads. Throws std::runtime_error with the first failure.
void run_threads(Topology topology, const RankBody& body);

// For Gloo and NCCL, braidrun starts this very test again as each rank; so a test calls this once.
// For NCCL without a GPU, it skips the test.
void run_ranks(TransportKind transport, Topology topology, const RankBody& body);

// A fixture for the tests that run over every transport.
using OnEachTransport = testing::TestWithParam<TransportKind>;
inline auto all_transports() {
  return testing::Values(TransportKind::threads, TransportKind::gloo, TransportKind::nccl);
}
std::string transport_name(const testing::TestParamInfo<TransportKind>& info);

}  // namespace braid::test
