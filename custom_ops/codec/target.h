// The instruction sets that the SIMD code is compiled for, and the choice among them.
#pragma once

namespace liquid {

// From the slowest to the fastest.
#if defined(__x86_64__)
enum Target { kSse4, kAvx2, kAvx512, kAvx512Vbmi2, kTargets };
#elif defined(__aarch64__)
enum Target { kNeon, kTargets };
#else
#error "liquid_tf runs on x86-64 and AArch64"
#endif

const char* TargetName(Target target);
bool Supported(Target target);

// The fastest that this CPU runs, up to the one named by the environment variable LIQUID_TF_SIMD.
Target BestTarget();

}  // namespace liquid
