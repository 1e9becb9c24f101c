// Reads ranges of local files.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

namespace liquid {

// Keeps a bounded number of files open, however many there are. Safe on many threads.
class Files {
 public:
  // Returns how many bytes there were. Throws Error if it cannot be read. `number` says which
  // open file gives way, and should differ between files.
  size_t Read(size_t number, std::string_view path, uint64_t offset, size_t size, uint8_t* out);

 private:
  struct File;

  std::shared_ptr<File> Open(size_t number, std::string_view path);

  std::mutex mutex_;
  std::array<std::shared_ptr<File>, 32> open_;
};

}  // namespace liquid
