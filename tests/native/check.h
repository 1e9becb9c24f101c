// The little that the native tests need of a test framework.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

namespace liquid::testing {

// Printed with a failure: the target and the input at hand.
inline std::string context;

#define CHECK(condition)                                                             \
  do {                                                                               \
    if (!(condition)) {                                                              \
      std::fprintf(stderr, "%s:%d: %s\n  with %s\n", __FILE__, __LINE__, #condition, \
                   ::liquid::testing::context.c_str());                              \
      std::abort();                                                                  \
    }                                                                                \
  } while (false)

#define RUN(test)                  \
  do {                             \
    test();                        \
    std::printf("ok %s\n", #test); \
  } while (false)

}  // namespace liquid::testing
