#include "braid/modules.h"

#include "parallel/pipeline/module_rng.h"
#include "utils/hash.h"

namespace braid {

void with_seeded_generator(uint64_t seed, const std::string& name,
                           const std::function<void()>& make) {
  with_default_generators_seeded(named_key(seed, name), at::kCPU, make);
}

}  // namespace braid
