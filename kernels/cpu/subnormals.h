#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace braid::cpu {

// Sets flush-to-zero on this thread while it lives. Intel CPUs take about 100 cycles for each
// subnormal (under 1.2e-38), and rare tokens' Adam moments or a sharp softmax are full of them.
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
