#include "parallel/averaging/runner.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <random>

#include "tests/support/agreement.h"
#include "tests/support/errors.h"
#include "tests/support/live_bytes.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

using enum PeerMode;
using TensorList = std::vector<at::Tensor>;
using Numbers = std::vector<double>;

constexpr std::array kForms{Compression::none, Compression::float16, Compression::uniform8,
                            Compression::quantile8};

TensorList inputs_of(int peer, at::Device device = at::kCPU, int round = 0) {
  const int seed = 100 * round + peer;
  return {noise({0}, 0).to(device),          noise({3, 1280}, seed).to(device),
          noise({32}, seed + 50).to(device), at::full({}, 1.0 * peer, device),
          noise({1, 0}, 0).to(device),       noise({701}, seed + 70).to(device)};
}

TensorList zeros_for(const TensorList& tensors) {
  TensorList zeros;
  for (const at::Tensor& tensor : tensors) zeros.push_back(at::zeros_like(tensor));
  return zeros;
}

at::Tensor end_to_end(TensorList tensors) {
  for (at::Tensor& tensor : tensors) tensor = tensor.flatten();
  return at::cat(tensors).cpu().to(at::kDouble);
}

at::Tensor true_mean(const Numbers& weights, int round = 0) {
  at::Tensor sum = end_to_end(zeros_for(inputs_of(0)));
  for (int peer = 0; peer < std::ssize(weights); ++peer)
    sum.add_(end_to_end(inputs_of(peer, at::kCPU, round)), weights[peer]);
  return sum.div_(std::reduce(weights.begin(), weights.end()));
}

TensorList average(const Mesh& mesh, const TensorList& inputs, const AveragingOptions& options,
                   const TensorList& carries = {}) {
  AveragingRunner runner(mesh.world(), mesh.device(), {inputs, zeros_for(inputs), carries},
                         options);
  TensorList outputs;
  while (const std::optional<at::Tensor> output = runner.next()) outputs.push_back(output->clone());
  return outputs;
}

// By rank.
at::Tensor from_all(const Mesh& mesh, const at::Tensor& own) {
  const at::Tensor all =
      at::empty({mesh.world().size(), own.numel()}, own.options().device(mesh.device()));
  mesh.world().all_gather(all, own.to(mesh.device())).wait();
  return all.cpu();
}

struct Peers {
  std::vector<PeerMode> modes;
  Numbers weights;
  Numbers fractions;
  int64_t part_bytes = 1 << 20;
  int waves_in_flight = 4;
  int parts_per_wave = 1;
};

void expect_deltas(const Mesh& mesh, const Peers& peers) {
  const TensorList inputs = inputs_of(mesh.rank(), mesh.device());
  const PeerMode mode = peers.modes[mesh.rank()];
  const TensorList deltas =
      average(mesh, inputs,
              {peers.fractions, Compression::none, peers.part_bytes, peers.waves_in_flight,
               peers.parts_per_wave, mode, peers.weights[mesh.rank()]});
  EXPECT_TRUE(end_to_end(inputs).equal(end_to_end(inputs_of(mesh.rank()))));
  ASSERT_EQ(deltas.size(), mode == auxiliary ? 0 : inputs.size());
  if (mode == auxiliary) return;
  for (size_t i = 0; i < inputs.size(); ++i) EXPECT_EQ(deltas[i].sizes(), inputs[i].sizes());
  EXPECT_TRUE(
      end_to_end(inputs).add(end_to_end(deltas)).allclose(true_mean(peers.weights), 0, 1e-6));
}

using Averaging = OnEachTransport;

TEST_P(Averaging, GivesNodesAndClientsTheirDeltasAndAuxiliaryPeersNothing) {
  const std::vector nodes(4, node);
  const std::vector mixed{node, auxiliary, node, client};
  const Numbers ones(4, 1);
  const Numbers uneven{0.15, 0, 0.35, 0.45};
  const std::vector<Peers> groups{{nodes, ones, ones},
                                  {nodes, {0.1, 0.2, 0.3, 0.4}, ones},
                                  {nodes, ones, {1, 2, 3, 0}},
                                  {{node, node, node, client}, ones, {1, 2, 3, 0}},
                                  {{client, node, client, node}, ones, {}},
                                  {{node, node, node, auxiliary}, {1, 1, 1, 0}, {1, 2, 3, 4}},
                                  {{client, client, client, auxiliary}, {1, 2, 3, 0}, {}, 4000},
                                  {nodes, uneven, ones},
                                  {mixed, uneven, {150, 200, 67, 0}},
                                  {mixed, uneven, {150, 200, 67, 0}, 256, 1},
                                  {mixed, uneven, {150, 200, 67, 0}, 19},
                                  {std::vector(4, auxiliary), Numbers(4, 0), {1, 2, 3, 4}}};
  run_ranks(GetParam(), {.data = 4}, [&](const Mesh& mesh) {
    for (const Peers& peers : groups) expect_deltas(mesh, peers);
  });
}

// The weights and the fractions change in every round, and each is sometimes 0.
TEST_P(Averaging, GivesAllTheSameBitsAndCarriesAllThatCompressionDrops) {
  run_ranks(GetParam(), {.data = 3}, [&](const Mesh& mesh) {
    for (const Compression form : kForms) {
      const TensorList carries = zeros_for(inputs_of(0, mesh.device()));
      const at::Tensor missing = end_to_end(carries);
      for (int round = 0; round < 6; ++round) {
        Numbers weights{3, 1, round % 2 * 2.0};
        std::ranges::rotate(weights, weights.begin() + round % 3);
        const at::Tensor mean =
            end_to_end(average(mesh, inputs_of(mesh.rank(), mesh.device(), round),
                               {.fractions = {round % 3 * 1.0, 1, round % 2 * 1.0},
                                .compression = form,
                                .part_bytes = 1000,
                                .weight = weights[mesh.rank()],
                                .yields_means = true},
                               carries));
        EXPECT_TRUE(from_all(mesh, mean).eq(mean).all().item<bool>());
        missing.add_(true_mean(weights, round)).sub_(mean);
        EXPECT_TRUE(from_all(mesh, end_to_end(carries)).sum(0).allclose(missing, 0, 3e-6));
        EXPECT_EQ(norm_of(missing) > 1e-3, form != Compression::none);
        EXPECT_LT(norm_of(missing), 0.05 * norm_of(mean));
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Each, Averaging, all_transports(), transport_name);

TEST(AveragingRunner, AgreesWithThePlainMeanForAnyPeers) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    Peers peers{{node},       {1}, {1}, 100L << random() % 9, static_cast<int>(1 + random() % 5),
                1 + trial % 4};
    for (size_t others = random() % 5; others > 0; --others) {
      const auto place = static_cast<ptrdiff_t>(random() % (peers.modes.size() + 1));
      const auto mode = static_cast<PeerMode>(random() % 3);
      const auto draw = [&](bool may) { return may ? static_cast<double>(random() % 4) : 0; };
      peers.modes.insert(peers.modes.begin() + place, mode);
      peers.weights.insert(peers.weights.begin() + place, draw(mode != auxiliary));
      peers.fractions.insert(peers.fractions.begin() + place, draw(mode != client));
    }
    run_threads({.data = static_cast<int>(peers.modes.size())},
                [&](const Mesh& mesh) { expect_deltas(mesh, peers); });
  }
}

TEST(AveragingRunner, TakesAListThatIsEmptyOrHasOnlyEmptyTensors) {
  run_threads({.data = 2}, [](const Mesh& mesh) {
    EXPECT_TRUE(average(mesh, {}, {}).empty());
    EXPECT_EQ(average(mesh, {at::zeros({0}), at::zeros({2, 0})}, {}).size(), 2U);
  });
}

TEST(AveragingRunner, SendsEachPeerItsFractionAndNothingWithoutWeight) {
  run_threads({.data = 3}, [](const Mesh& mesh) {
    const TensorList inputs{noise({400'000}, mesh.rank())};
    AveragingRunner runner(mesh.world(), at::kCPU, {inputs, inputs},
                           {.fractions = {3, 1, 0},
                            .compression = Compression::uniform8,
                            .part_bytes = 100'000,
                            .weight = mesh.rank() == 1 ? 0.0 : 1.0});
    runner.next();
    const std::array parts_sent{1 + 2 * 3, 2 * 1, 4};
    EXPECT_EQ(runner.bytes_sent(), parts_sent.at(mesh.rank()) * (100'000 + 1024));
  });
}

// At each wait: how many later exchanges have been compressed and posted already.
class Backlog final : public Watcher {
 public:
  Backlog(const Mesh& mesh, const AveragingRunner& runner, int64_t wave_bytes)
      : Watcher(mesh.watchers()), runner_(runner), wave_bytes_(wave_bytes) {}

  void enter(const Activity& /*wait*/) override {
    waves_sent.push_back(runner_.bytes_sent() / wave_bytes_);
  }
  void leave(const Activity& /*wait*/) override {}

  std::vector<int64_t> waves_sent;

 private:
  const AveragingRunner& runner_;
  int64_t wave_bytes_;
};

TEST(AveragingRunner, CompressesAheadOfTheLinkAndYieldsBeforeItsInputEnds) {
  run_threads({.data = 2}, [](const Mesh& mesh) {
    constexpr int64_t kPart = 4096;
    const TensorList inputs{noise({kPart}, 1), noise({39 * kPart}, 2)};
    AveragingRunner runner(
        mesh.world(), at::kCPU, {inputs, inputs},
        {.compression = Compression::quantile8, .part_bytes = kPart, .waves_in_flight = 3});
    const Backlog backlog(mesh, runner, kPart + 1024);
    runner.next();
    // Three waves go before the first wait, and each later exchange has a wave and a mean.
    const std::vector<int64_t> first{3, 5, 7, 9};
    EXPECT_EQ(backlog.waves_sent,
              std::vector(first.begin(), first.begin() + (mesh.rank() == 0 ? 1 : 4)));
    runner.next();
    EXPECT_EQ(runner.bytes_sent(), 40 * (kPart + 1024));
  });
}

int64_t peak_bytes_in_place(int64_t elements) {
  LiveBytes bytes;
  const at::Tensor all = at::zeros({3, 2, elements});
  all.select(1, 0).normal_();
  const int64_t before = bytes.now();
  bytes.take_peak();
  run_threads({.data = 3}, [&](const Mesh& mesh) {
    const TensorList own{all[mesh.rank()][0]};
    AveragingRunner(mesh.world(), at::kCPU, {own, own, {all[mesh.rank()][1]}},
                    {.compression = Compression::uniform8, .part_bytes = 4096})
        .next();
  });
  return bytes.take_peak() - before;
}

TEST(AveragingRunner, TakesMemoryOnlyForThePartsInFlight) {
  // Three peers' four waves of eight messages, the test transport's copies, and some scratch.
  constexpr int64_t kBound = int64_t{3} * (2 * 5 * 8 * 5120 + 40 * 4096);
  for (const int64_t elements : {1 << 18, 1 << 21})
    EXPECT_LT(peak_bytes_in_place(elements), kBound);
}

template <class Error = std::invalid_argument>
void expect_refusal_on_all(const std::function<void(int, TensorList&, AveragingOptions&)>& spoil,
                           const char* words) {
  run_threads({.data = 3}, [&](const Mesh& mesh) {
    TensorList inputs = inputs_of(mesh.rank());
    AveragingOptions options;
    spoil(mesh.rank(), inputs, options);
    EXPECT_THAT([&] { average(mesh, inputs, options); }, fails_saying<Error>(words));
  });
}

TEST(AveragingRunner, AValueThatIsNotFiniteIsAnErrorOnAllPeersThatNamesIt) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    for (const Compression form : kForms) {
      expect_refusal_on_all<NonFiniteInput>(
          [&](int peer, TensorList& inputs, AveragingOptions& options) {
            if (peer == 2) inputs[5][700] = bad;
            options.compression = form;
          },
          "tensor 5 of peer 2 is not finite");
    }
  }
}

TEST(AveragingRunner, AGroupThatCannotAverageIsAnErrorOnAllPeers) {
  expect_refusal_on_all([](int, auto&, auto& options) { options.weight = 0; }, "total weight is 0");
  expect_refusal_on_all(
      [](int peer, auto&, auto& options) {
        peer == 0 ? void(options.weight = 0) : void(options.mode = auxiliary);
      },
      "total weight is 0");
  expect_refusal_on_all(
      [](int peer, auto&, auto& options) { options.weight = peer == 1 ? NAN : 1; },
      "weights must be finite");
  expect_refusal_on_all([](int, auto&, auto& options) { options.mode = client; },
                        "all peers are clients");
  expect_refusal_on_all(
      [](int peer, auto&, auto& options) {
        options = {.fractions = {1, 1, 1}, .mode = peer == 1 ? client : node};
      },
      "peer 1 is a client, but has a fraction");
  expect_refusal_on_all([](int, auto&, auto& options) { options.fractions = {1, 1}; },
                        "2 fractions for 3 peers");
  expect_refusal_on_all([](int, auto&, auto& options) { options.part_bytes = 0; }, "above 0");
  expect_refusal_on_all([](int peer, auto& inputs, auto&) { inputs[2] = noise({peer / 2 + 1}, 1); },
                        "peer 2 has other sizes");
  expect_refusal_on_all(
      [](int peer, auto& inputs, auto&) { inputs[1] = peer == 1 ? inputs[1].t() : inputs[1]; },
      "peer 1 must have lists of contiguous float tensors");
  expect_refusal_on_all([](int, auto& inputs, auto&) { inputs[1] = inputs[1].to(at::kBFloat16); },
                        "float tensors");
}

}  // namespace
}  // namespace braid::test
