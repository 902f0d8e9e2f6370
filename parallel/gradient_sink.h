#pragma once

#include <c10/util/ScopeExit.h>

#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace braid {

// Takes the products that give weight gradients. Nothing in backward waits for those, so a schedule
// may put them off. A product therefore owns its inputs, and nothing may overwrite them.
class GradientSink {
 public:
  using Product = std::function<void()>;
  using Products = std::vector<Product>;

  bool defers() const { return deferred_ != nullptr; }

  // Only while it defers. At other times a layer runs its products itself.
  void add(Product product) { deferred_->push_back(std::move(product)); }

  // Returns the products that `backward` adds.
  Products defer_during(const std::function<void()>& backward) {
    deferred_ = std::make_unique<Products>();
    const auto stop_deferring = c10::make_scope_exit([&] { deferred_.reset(); });
    backward();
    return std::move(*deferred_);
  }

  // Frees each one's inputs as soon as it has run.
  static void run(Products products) {
    for (Product& product : products) std::exchange(product, nullptr)();
  }

 private:
  std::unique_ptr<Products> deferred_;
};

}  // namespace braid
