// How the engine fails. The C interface turns an Error into a code and a message.
#pragma once

#include <exception>
#include <new>
#include <sstream>
#include <string>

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

// Call it from a catch block.
inline Error CurrentError() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Code::kResourceExhausted, "Out of memory. Try a smaller batch_size."};
  } catch (const std::exception& error) {
    return {Code::kInternal, error.what()};
  }
}

}  // namespace liquid
