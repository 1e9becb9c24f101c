// Hands reads of remote files to Python's threads, in liquid_tf/loading/remote_reads.py. The C API
// cannot read through TensorFlow's file systems, nor through fsspec's.
#pragma once

#include <cstdint>
#include <string>

namespace liquid {

// Returns how many bytes there were. Throws Error if they cannot be read.
size_t ReadRemote(const std::string& url, uint64_t offset, size_t size, uint8_t* out);

}  // namespace liquid

extern "C" {

struct LiquidRequest {
  uint64_t number, offset, size;
  char url[4096];
};

// Waits for a request. Returns false once the queue is closed.
__attribute__((visibility("default"))) bool liquid_remote_take(LiquidRequest* request);
// `data` is what was read, or else the error's message.
__attribute__((visibility("default"))) void liquid_remote_answer(uint64_t number, bool failed,
                                                                 const char* data, size_t size);
// Fails every request from now on, so that none waits for an interpreter that has ended.
__attribute__((visibility("default"))) void liquid_remote_close();
}
