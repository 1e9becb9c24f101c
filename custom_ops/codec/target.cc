#include "custom_ops/codec/target.h"

#include <strings.h>

#include <cstdlib>

namespace liquid {

#if defined(__x86_64__)

const char* TargetName(Target target) {
  constexpr const char* kNames[kTargets] = {"sse4", "avx2", "avx512", "avx512vbmi2"};
  return kNames[target];
}

// Each case lists what Highway's target of that name may emit.
bool Supported(Target target) {
#define HAS __builtin_cpu_supports
  switch (target) {
    case kAvx512Vbmi2:
      return Supported(kAvx512) && HAS("avx512vbmi") && HAS("avx512vbmi2") && HAS("avx512vnni") &&
             HAS("avx512bitalg") && HAS("avx512vpopcntdq") && HAS("gfni") && HAS("vpclmulqdq");
    case kAvx512:
      return Supported(kAvx2) && HAS("avx512f") && HAS("avx512vl") && HAS("avx512dq") &&
             HAS("avx512bw") && HAS("avx512cd");
    case kAvx2:
      return HAS("avx2") && HAS("bmi") && HAS("bmi2") && HAS("fma");
    default:
      return true;  // TensorFlow itself needs more than SSE4.
  }
#undef HAS
}

#else

const char* TargetName(Target) { return "neon"; }
bool Supported(Target) { return true; }

#endif

Target BestTarget() {
  static const Target best = [] {
    const char* cap = std::getenv("LIQUID_TF_SIMD");
    Target found{};
    for (int i = 0; i < kTargets && Supported(Target(i)); ++i) {
      found = Target(i);
      if (cap != nullptr && strcasecmp(cap, TargetName(found)) == 0) break;
    }
    return found;
  }();
  return best;
}

}  // namespace liquid
