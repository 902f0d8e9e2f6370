#include "braid/modules.h"

#include <ATen/CPUGeneratorImpl.h>

#include "utils/hash.h"

namespace braid {

void with_seeded_generator(uint64_t seed, const std::string& name,
                           const std::function<void()>& make) {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const at::Tensor before = generator.get_state();
  generator.set_current_seed(named_key(seed, name));
  make();
  generator.set_state(before);
}

}  // namespace braid
