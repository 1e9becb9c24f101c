// Makes Highway compile the targets of target.h. Include it before any Highway header.
// We use Highway's headers alone: target.cc stands in for its dispatcher.
#pragma once

#define HWY_IS_DEBUG_BUILD 0
#define HWY_COMPILE_ALL_ATTAINABLE
#if defined(__x86_64__)
#define HWY_WANT_SSE4 1
// A file defines this first if it gains from VBMI2 or GFNI. Others serve such CPUs with their
// AVX-512 code, which saves a quarter of their time to compile.
#ifdef LIQUID_USES_VBMI2
#define HWY_DISABLED_TARGETS (~(HWY_SSE4 | HWY_AVX2 | HWY_AVX3 | HWY_AVX3_DL))
#define LIQUID_PER_TARGET(name) {&N_SSE4::name, &N_AVX2::name, &N_AVX3::name, &N_AVX3_DL::name}
#else
#define HWY_DISABLED_TARGETS (~(HWY_SSE4 | HWY_AVX2 | HWY_AVX3))
#define LIQUID_PER_TARGET(name) {&N_SSE4::name, &N_AVX2::name, &N_AVX3::name, &N_AVX3::name}
#endif
#else
#define HWY_DISABLED_TARGETS (~HWY_NEON_WITHOUT_AES)
#define LIQUID_PER_TARGET(name) {&N_NEON_WITHOUT_AES::name}
#endif
