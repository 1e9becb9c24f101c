// Reads ranges of local files.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

namespace liquid {

// A file stays open from its first read on, until all Files together hold a quarter of the
// process's limit. The rest are opened for each read: under a shuffle, closing one for another
// gains nothing. Safe on many threads.
class Files {
 public:
  // Opens a path for reading. Returns its descriptor, or -1 with errno set.
  using Opener = int (*)(const std::string& path);

  explicit Files(std::vector<std::string> paths, Opener opener = OpenForReading);
  Files(const Files&) = delete;
  ~Files();

  const std::string& path(size_t file) const { return paths_[file]; }

  // Returns how many bytes there were. Throws Error if it cannot be read.
  size_t Read(size_t file, uint64_t offset, size_t size, uint8_t* out);

 private:
  static int OpenForReading(const std::string& path);
  // Returns whether it is now this object's to close.
  bool Keep(size_t file, int descriptor);

  const std::vector<std::string> paths_;
  const Opener opener_;
  std::vector<std::atomic<int>> descriptors_;  // -1 where the file is not open.
  int64_t most_open_;
};

}  // namespace liquid
