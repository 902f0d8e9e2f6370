#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace braid::cpu {

// While it lives, this thread's results under 1.2e-38 are zero. Intel's processors take some
// hundred cycles over each such number, and the moments of a rare token's embedding, or the shares
// of a sharp softmax, would be full of them.
class FlushSubnormals {
 public:
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

#ifdef __x86_64__
  FlushSubnormals() { _mm_setcsr(before_ | _MM_FLUSH_ZERO_ON); }
  ~FlushSubnormals() { _mm_setcsr(before_); }

 private:
  unsigned before_ = _mm_getcsr();
#else
  FlushSubnormals() = default;
#endif
};

}  // namespace braid::cpu
