#include "kernels/tuned/tuned_products.h"

#include <ATen/ATen.h>

#include <thread>

#include "tests/support/agreement.h"
#include "tests/support/process.h"
#include "utils/files.h"

namespace braid::test {
namespace {

struct Offer {
  bool is_slow = false;
  bool is_wrong = false;
  bool is_refused = false;
  bool lacks_memory = false;
};

// Does the work right, unless it is told otherwise, and notes which way last did.
class FakeLibrary final : public ProductLibrary {
 public:
  struct Log {
    std::vector<size_t> ways;
    std::vector<size_t> fusions;
    int compilations = 0;
  };

  FakeLibrary(std::vector<Offer> ways, std::vector<Offer> fusions, Log& log)
      : ways_(std::move(ways)), fusions_(std::move(fusions)), log_(log) {}

  std::string identity() const override { return "a card/with ../odd marks"; }

  std::vector<ProductRun> ways_for(const Product& /*product*/) override {
    std::vector<ProductRun> runs(ways_.size());
    for (size_t i = 0; i < runs.size(); ++i) {
      runs[i] = [this, i](const Product& product) {
        take(ways_, i, log_.ways);
        multiply(Kernels::reference(), product);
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
    TunedProducts products(std::make_unique<FakeLibrary>(ways, fusions, log), Kernels::reference(),
                           {deterministic, cache.path()});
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

using Used = std::vector<size_t>;

TEST_F(Tuning, TakesTheFastestWayAndNeedNotTimeItAgain) {
  EXPECT_EQ(run({kSlow, {}, kSlow}, {}).ways.back(), 1);
  const FakeLibrary::Log warm = run({kSlow, {}, kSlow}, {});
  EXPECT_EQ(warm.ways, (Used{1, 1}));
  EXPECT_EQ(warm.compilations, 0);
}

TEST_F(Tuning, DeterministicRunsIgnoreTimesAndTheCache) {
  run({kSlow, {}}, {{}});
  const FakeLibrary::Log log = run({kSlow, {}}, {{}}, /*deterministic=*/true);
  EXPECT_EQ(log.ways, (Used{0, 0}));
  EXPECT_EQ(log.fusions, Used());
}

TEST_F(Tuning, KeepsAFusionThatIsRightAndWins) {
  const std::vector<Offer> fusions{{.is_wrong = true}, {}};
  run({kSlow}, fusions);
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

TEST_F(Tuning, DecidesLaterIfMemoryRunsOut) {
  EXPECT_EQ(run({kSlow}, {{.lacks_memory = true}}).fusions, Used());
  EXPECT_EQ(run({kSlow}, {{}}).compilations, 1);
}

TEST_F(Tuning, DoesNotJudgeFusionsOnNaNsOrZeros) {
  for (const float value : {NAN, 0.0F}) {
    FakeLibrary::Log log;
    TunedProducts products(
        std::make_unique<FakeLibrary>(std::vector{kSlow}, std::vector<Offer>(1), log),
        Kernels::reference(), {false, cache.path()});
    const at::Tensor x = at::full({8, 8}, value);
    EXPECT_EQ(products.fuse({Activation::gelu, x, x}), nullptr);
    EXPECT_EQ(log.compilations, 1) << "so nothing was cached";
  }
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
  EXPECT_EQ(log.compilations, 1);
}

}  // namespace
}  // namespace braid::test
