// Reads ranges of local files. The C API cannot read through TensorFlow's file systems.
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
  // Returns false if the file ends first. Throws Error if it cannot be read. `number` says which
  // open file gives way, and should differ between files.
  bool Read(size_t number, std::string_view path, uint64_t offset, size_t size, uint8_t* out);

 private:
  struct File;

  std::shared_ptr<File> Open(size_t number, std::string_view path);

  std::mutex mutex_;
  std::array<std::shared_ptr<File>, 32> open_;
};

}  // namespace liquid
