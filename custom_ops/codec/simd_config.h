// Makes Highway compile exactly the targets of target.h. Include it before any Highway header.
// We use Highway's headers alone: target.cc stands in for its dispatcher.
#pragma once

#define HWY_IS_DEBUG_BUILD 0
#define HWY_COMPILE_ALL_ATTAINABLE
#if defined(__x86_64__)
#define HWY_WANT_SSE4 1
#define HWY_DISABLED_TARGETS (~(HWY_SSE4 | HWY_AVX2 | HWY_AVX3 | HWY_AVX3_DL))
#else
#define HWY_DISABLED_TARGETS (~HWY_NEON_WITHOUT_AES)
#endif
