#pragma once

#include "kernels/product.h"

namespace braid::cpu {

// For float matrices. No sum's order depends on the threads, so the bits repeat on any number.
void multiply(const Product& product);

}  // namespace braid::cpu
