// How the engine fails. The C interface turns an Error into a code and a message.
#pragma once

#include <cstdio>
#include <exception>
#include <new>
#include <sstream>
#include <string>
#include <string_view>

namespace liquid {

// The numbers are gRPC's, which TensorFlow uses too.
enum class Code {
  kCancelled = 1,
  kUnknown = 2,
  kInvalidArgument = 3,
  kNotFound = 5,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kInternal = 13,
  kDataLoss = 15,
};

struct Error {
  Code code;
  std::string message;
};

template <typename... Parts>
std::string Text(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
void Require(bool condition, const Parts&... message) {
  if (!condition) throw Error{Code::kInvalidArgument, Text(message...)};
}

// Escapes what a terminal would obey, as liquid_tf/base/errors.py does, and bytes that are not
// UTF-8. Messages quote the names of users' files.
inline std::string Printable(std::string_view text) {
  std::string shown;
  for (size_t at = 0, size; at < text.size(); at += size) {
    const unsigned first = static_cast<unsigned char>(text[at]);
    size = first < 0xc0 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    bool valid = first < 0x80 || (first >= 0xc2 && first <= 0xf4 && at + size <= text.size());
    unsigned point = size == 1 ? first : first & 0x7f >> size;
    for (size_t i = 1; i < size && valid; ++i) {
      valid = (text[at + i] & 0xc0) == 0x80;
      point = point << 6 | (text[at + i] & 0x3f);
    }
    const auto within = [&](unsigned low, unsigned high) { return low <= point && point <= high; };
    constexpr unsigned kLeast[] = {0, 0, 0x80, 0x800, 0x10000};  // By size.
    valid = valid && within(kLeast[size], 0x10ffff) && !within(0xd800, 0xdfff);
    if (!valid) size = 1, point = first;
    if (!valid || within(0, 8) || within(0x0b, 0x1f) || within(0x7f, 0x9f) ||
        within(0x2028, 0x202e) || within(0x2066, 0x2069)) {
      char escape[16];
      std::snprintf(escape, sizeof escape, point < 0x100 ? "\\x%02x" : "\\u%04x", point);
      shown += escape;
    } else {
      shown += text.substr(at, size);
    }
  }
  return shown;
}

// Call it from a catch block.
inline Error CurrentError() {
  try {
    throw;
  } catch (const Error& error) {
    return {error.code, Printable(error.message)};
  } catch (const std::bad_alloc&) {
    return {Code::kResourceExhausted, "Out of memory. Try a smaller batch_size."};
  } catch (const std::exception& error) {
    return {Code::kInternal, Printable(error.what())};
  }
}

}  // namespace liquid
