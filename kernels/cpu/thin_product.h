#pragma once

#include "kernels/product.h"

namespace braid::cpu {

// For a few float rows and a right factor that is stored by columns, as when each of a few texts
// gets its next token. The time goes into reading the weights, so they are read once and not
// packed. The addend must not be the output.
void multiply_thin(const Product& product);

}  // namespace braid::cpu
