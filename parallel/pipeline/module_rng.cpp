#include "parallel/pipeline/module_rng.h"

#include <ATen/Context.h>
#include <ATen/core/Generator.h>
#include <ATen/ops/zeros.h>

#include <mutex>
#include <optional>

#include "utils/hash.h"

namespace braid {
namespace {

// Seeds a device's default generator for as long as it lives, like torch.random.fork_rng.
class ForkedGenerator {
 public:
  ForkedGenerator(at::Device device, uint64_t key)
      : generator_(at::globalContext().defaultGenerator(device)) {
    const std::scoped_lock lock(generator_.mutex());
    before_ = generator_.get_state();
    generator_.set_current_seed(key);
    seeded_ = generator_.get_state();
  }
  ForkedGenerator(const ForkedGenerator&) = delete;
  ForkedGenerator& operator=(const ForkedGenerator&) = delete;

  ~ForkedGenerator() {
    const std::scoped_lock lock(generator_.mutex());
    generator_.set_state(before_);
  }

  bool was_drawn_from() {
    const std::scoped_lock lock(generator_.mutex());
    return !generator_.get_state().equal(seeded_);
  }

 private:
  at::Generator generator_;
  at::Tensor before_;
  at::Tensor seeded_;
};

}  // namespace

bool with_default_generators_seeded(uint64_t key, at::Device device,
                                    const std::function<void()>& work) {
  static std::recursive_mutex turns;  // process-wide, like the generators
  const std::scoped_lock turn(turns);
  std::optional<ForkedGenerator> of_host;
  if (!device.is_cpu()) of_host.emplace(at::kCPU, key);
  ForkedGenerator of_device(device, key);
  work();
  return of_device.was_drawn_from();
}

ModuleRng::ModuleRng(const Mesh& mesh, uint64_t seed)
    : mesh_(mesh), seed_(seed), steps_(at::zeros({}, at::kLong)) {}

void ModuleRng::begin_step() {
  ++*steps_.mutable_data_ptr<int64_t>();
  evaluations_ = 0;
}

void ModuleRng::begin_micro_batch(int64_t index, int64_t count) {
  micro_batch_ = mesh_.topology().replica_of(mesh_.rank()) * count + index;
}

uint64_t ModuleRng::key_of(const std::string& layer) const {
  uint64_t key = named_key(seed_, layer + ".draws");
  for (const int64_t counter : {*steps_.const_data_ptr<int64_t>(), evaluations_, micro_batch_})
    key = random_bits(key, counter);
  return key;
}

void ModuleRng::run_seeded(uint64_t key, Pass pass, const std::function<void()>& work) {
  // A graph capture forbids seeding, and happens only if no module has used the RNG.
  if (mesh_.graph_segmenter().is_recording()) return work();
  const uint64_t pass_key = random_bits(key, static_cast<uint64_t>(pass));
  if (with_default_generators_seeded(pass_key, mesh_.device(), work)) has_drawn_ = true;
}

}  // namespace braid
