// Hands reads of remote files to the host language's threads, which have the libraries for them.
// liquid_tf/loading/engine.py is that side.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace liquid {

// Returns how many bytes there were. Throws Error if they cannot be read.
size_t ReadRemote(const std::string& url, uint64_t offset, size_t size, uint8_t* out);

struct RemoteRead {
  uint64_t number, offset, size;
  std::string url;
};

// Waits for a read. Returns none once they are closed.
std::optional<RemoteRead> TakeRemoteRead();
// `answer` is what was read, or else the error's message.
void AnswerRemoteRead(uint64_t number, bool failed, std::string_view answer);
// Fails every read from now on, so that none waits for an interpreter that has ended.
void CloseRemoteReads();

}  // namespace liquid
