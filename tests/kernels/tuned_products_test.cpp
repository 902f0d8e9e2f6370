#include "kernels/tuned/tuned_products.h"

#include <ATen/ATen.h>

#include <thread>

#include "parallel/expert/router.h"
#include "tests/support/agreement.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "utils/files.h"

namespace braid::test {
namespace {

struct Offer {
  bool is_slow = false;
  bool is_wrong = false;
  bool is_refused = false;
  bool lacks_memory = false;
  bool is_wrong_in_one_element = false;
};

// Does the work right, unless it is told otherwise, and notes which way last did.
class FakeLibrary final : public ProductLibrary {
 public:
  struct Log {
    std::vector<size_t> ways;
    std::vector<size_t> fusions;
    int compilations = 0;
    std::vector<std::string> notices;
  };

  FakeLibrary(std::vector<Offer> ways, std::vector<Offer> fusions, Log& log)
      : ways_(std::move(ways)), fusions_(std::move(fusions)), log_(log) {}

  std::vector<ProductRun> ways_for(const Product& /*product*/) override {
    std::vector<ProductRun> runs(ways_.size());
    for (size_t i = 0; i < runs.size(); ++i) {
      runs[i] = [this, i](const Product& product) {
        take(ways_, i, log_.ways);
        multiply(Kernels::reference(), product);
        if (ways_[i].is_wrong) product.output.mul_(1.02);
        if (ways_[i].is_wrong_in_one_element) product.output[-1][-1].add_(1);
      };
    }
    return runs;
  }

  std::vector<CompiledFusion> compile(const Fusion& /*fusion*/, const ProductRun& run) override {
    ++log_.compilations;
    std::vector<CompiledFusion> all(fusions_.size());
    for (size_t i = 0; i < all.size(); ++i)
      all[i] = {load(run, std::to_string(i)), std::to_string(i)};
    return all;
  }

  FusedRun load(const ProductRun& /*multiply*/, const std::string& bytes) override {
    return [this, i = std::stoul(bytes)](const Fusion& fusion) {
      take(fusions_, i, log_.fusions);
      const at::Tensor before = fusion.left.mm(fusion.right);
      return Activated{before, fusions_[i].is_wrong ? before.relu() : at::gelu(before, "tanh")};
    };
  }

 private:
  static void take(const std::vector<Offer>& offers, size_t index, std::vector<size_t>& log) {
    TORCH_CHECK(!offers[index].is_refused, "not supported");
    TORCH_CHECK_WITH(OutOfMemoryError, !offers[index].lacks_memory, "out of memory");
    log.push_back(index);
    if (offers[index].is_slow) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }

  std::vector<Offer> ways_;
  std::vector<Offer> fusions_;
  Log& log_;
};

class Tuning : public testing::Test {
 protected:
  static constexpr Offer kSlow{.is_slow = true};

  // One process's life: a weight gradient, and a forward with an activation.
  FakeLibrary::Log run(const std::vector<Offer>& ways, const std::vector<Offer>& fusions,
                       bool deterministic = false) const {
    FakeLibrary::Log log;
    Verifier verifier(at::kCPU, Choices(cache.path(), "a card/with ../odd marks"),
                      [&](const std::string& notice) { log.notices.push_back(notice); });
    TunedProducts products(std::make_unique<FakeLibrary>(ways, fusions, log),
                           Kernels::reference().with(&verifier), deterministic);
    const Kernels kernels = Kernels::reference().with(&products);
    const at::Tensor x = noise({8, 8}, 1);
    const at::Tensor sum = at::ones({8, 8});
    add_weight_gradient(kernels, sum, x, x);
    EXPECT_TRUE(agree(sum, x.t().mm(x) + 1)) << "the trials must not add to it";
    EXPECT_TRUE(agree(linear_and_activation(kernels, x, x, {}, Activation::gelu, {}).after,
                      at::gelu(x.mm(x.t()), "tanh")));
    return log;
  }

  TemporaryFolder cache;
};

using testing::ElementsAre;
using Used = std::vector<size_t>;

TEST_F(Tuning, TakesTheFastestWayAndNeedNotTimeItAgain) {
  EXPECT_EQ(run({kSlow, {}, kSlow}, {}).ways.back(), 1);
  const FakeLibrary::Log warm = run({kSlow, {}, kSlow}, {});
  EXPECT_EQ(warm.ways, (Used{1, 1}));
  EXPECT_THAT(warm.notices, testing::IsEmpty());
}

TEST_F(Tuning, DeterministicRunsIgnoreTimesAndTheCache) {
  run({kSlow, {}}, {{}});
  EXPECT_EQ(run({kSlow, {}}, {{}}, /*deterministic=*/true).ways, (Used{0, 0, 0, 0})) << "checked";
  const FakeLibrary::Log log = run({kSlow, {}}, {{}}, /*deterministic=*/true);
  EXPECT_EQ(log.ways, (Used{0, 0}));
  EXPECT_EQ(log.fusions, Used());
}

TEST_F(Tuning, KeepsAFusionThatIsRightAndWins) {
  const std::vector<Offer> fusions{{.is_wrong = true}, {}};
  EXPECT_THAT(run({kSlow}, fusions).notices, ElementsAre(says("fusion gives wrong results")));
  const FakeLibrary::Log warm = run({kSlow}, fusions);
  EXPECT_EQ(warm.fusions, Used{1});
  EXPECT_EQ(warm.compilations, 0);
}

TEST_F(Tuning, DropsAFusionThatLoses) {
  EXPECT_NE(run({{}}, {kSlow}).fusions, Used());
  EXPECT_EQ(run({{}}, {kSlow}).fusions, Used());
}

TEST_F(Tuning, PassesOverAWayThatDoesNotLaunch) {
  EXPECT_EQ(run({{.is_refused = true}, kSlow, {}}, {}).ways.back(), 2);
}

TEST_F(Tuning, PassesOverTheFastestWayIfItIsWrong) {
  const FakeLibrary::Log log = run({kSlow, {.is_wrong = true}}, {});
  EXPECT_EQ(log.ways.back(), 0);
  EXPECT_THAT(log.notices, ElementsAre(says("algorithm gives wrong results", "falling back")));
}

// run() checks the results.
TEST_F(Tuning, FallsBackToLibTorchIfNoWayIsRightEvenWhenDeterministic) {
  for (const bool deterministic : {false, true}) {
    const std::vector<Offer> ways{{.is_wrong = true}, {.is_refused = true}, {.lacks_memory = true}};
    EXPECT_EQ(run(ways, {}, deterministic).notices.size(), 1);
  }
}

TEST_F(Tuning, FindsOneWrongElementAmongMany) {
  FakeLibrary::Log log;
  Verifier verifier(at::kCPU, Choices({}, ""), [](const std::string&) {});
  const std::vector<Offer> ways{{.is_wrong_in_one_element = true}};
  TunedProducts products(std::make_unique<FakeLibrary>(ways, std::vector<Offer>(), log),
                         Kernels::reference().with(&verifier), false);
  EXPECT_FALSE(
      products.multiply({noise({512, 64}, 1), noise({64, 512}, 2), at::empty({512, 512})}));
}

TEST_F(Tuning, SaysThatAFusionFailedAndTriesItAgainInTheNextRun) {
  for (const auto& [offer, words] : {std::pair{Offer{.lacks_memory = true}, "lack of memory"},
                                     {{.is_refused = true}, "not supported"},
                                     {{.is_wrong = true}, "wrong results"}}) {
    const FakeLibrary::Log log = run({kSlow}, {offer});
    EXPECT_EQ(log.compilations, 1);
    EXPECT_THAT(log.notices, ElementsAre(says(words)));
  }
  EXPECT_EQ(run({kSlow}, {}).compilations, 1);
  EXPECT_NE(run({kSlow}, {{}}).fusions, Used());
}

TEST_F(Tuning, DoesNotJudgeOnTheStepsNaNsOrZeros) {
  for (const auto& [value, is_wrong] : {std::pair{NAN, false}, {0.0F, true}}) {
    FakeLibrary::Log log;
    Verifier verifier(at::kCPU, Choices({}, ""), [](const std::string&) {});
    const std::vector<Offer> fusions{{.is_wrong = is_wrong}};
    TunedProducts products(std::make_unique<FakeLibrary>(std::vector{kSlow}, fusions, log),
                           Kernels::reference().with(&verifier), false);
    const at::Tensor x = at::full({8, 8}, value);
    EXPECT_EQ(products.fuse({Activation::gelu, x, x}) == nullptr, is_wrong);
  }
}

// Two tensor ranks that chose different ways could send one token to different experts.
TEST_F(Tuning, LeavesARoutersScoresAlone) {
  FakeLibrary::Log log;
  Verifier verifier(at::kCPU, Choices({}, ""), print_notice);
  TunedProducts products(
      std::make_unique<FakeLibrary>(std::vector<Offer>(1), std::vector<Offer>(), log),
      Kernels::reference().with(&verifier), false);
  const Mesh mesh({}, 0, at::kCPU, nullptr);
  ParameterSet parameters;
  GlobalMemoryBuffer scratch(at::kCPU);
  const Kernels tuned = Kernels::reference().with(&products);
  const Router router("mlp", mixture_spec("mlp", {4, 2}, {8, 8, 1, 1}, {}, {}),
                      {mesh, parameters, scratch, tuned, at::kFloat, 0});
  parameters.freeze(at::kFloat);
  router.forward(noise({8, 8}, 1), {});
  EXPECT_EQ(log.ways, Used());
  linear_forward(tuned, noise({8, 8}, 1), noise({4, 8}, 2));
  EXPECT_NE(log.ways, Used());
}

TEST_F(Tuning, DecidesAgainIfTheCacheIsDamaged) {
  run({kSlow, {}}, {});
  for (const auto& entry : std::filesystem::recursive_directory_iterator(cache.path())) {
    if (!entry.is_regular_file()) continue;
    std::string text = read_file(entry.path(), "the cache");
    text.back() = '0';
    replace_file(entry.path(), text);
  }
  const FakeLibrary::Log log = run({kSlow, {}}, {});
  EXPECT_EQ(log.ways.back(), 1);
  EXPECT_THAT(log.ways, testing::Contains(0)) << "they were raced again";
}

}  // namespace
}  // namespace braid::test
