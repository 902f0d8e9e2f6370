#pragma once

#include <c10/util/ScopeExit.h>

#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace braid {

// Deferred weight-gradient (wgrad) GEMMs, which the zero-bubble schedule runs later, since nothing
// in backward depends on them. A Wgrad owns its inputs, and nothing may overwrite those.
class WgradStore {
 public:
  using Wgrad = std::function<void()>;
  using Wgrads = std::vector<Wgrad>;

  bool defers() const { return deferred_ != nullptr; }

  // Only while defers(). Otherwise a layer runs its wgrad itself.
  void add(Wgrad wgrad) { deferred_->push_back(std::move(wgrad)); }

  // Returns the wgrads that `backward` adds.
  Wgrads defer_during(const std::function<void()>& backward) {
    deferred_ = std::make_unique<Wgrads>();
    const auto stop_deferring = c10::make_scope_exit([&] { deferred_.reset(); });
    backward();
    return std::move(*deferred_);
  }

  // Frees each wgrad's inputs as soon as it has run.
  static void run(Wgrads wgrads) {
    for (Wgrad& wgrad : wgrads) std::exchange(wgrad, nullptr)();
  }

 private:
  std::unique_ptr<Wgrads> deferred_;
};

}  // namespace braid
