// Little-endian numbers at any alignment.
#pragma once

#include <cstdint>
#include <cstring>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "liquid_tf needs a little-endian CPU");

namespace liquid {

template <typename T>
inline T Get(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
inline void Put(T value, uint8_t* to) {
  std::memcpy(to, &value, sizeof value);
}

}  // namespace liquid
