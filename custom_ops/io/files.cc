#include "custom_ops/io/files.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <system_error>

#include "custom_ops/base/error.h"

namespace liquid {
namespace {

std::atomic<int64_t> open_files = 0;

Error CannotRead(const std::string& path, int cause) {
  const Code code = cause == ENOENT   ? Code::kNotFound
                    : cause == EACCES ? Code::kPermissionDenied
                                      : Code::kUnknown;
  return {code, Text(path, " cannot be read: ", std::generic_category().message(cause), ".")};
}

// pread, not mmap: a shard that is cut short under us must give an error, not a signal.
ssize_t ReadAll(int descriptor, uint64_t offset, size_t size, uint8_t* out) {
  for (size_t done = 0; done < size;) {
    const ssize_t got = pread(descriptor, out + done, size - done, offset + done);
    if (got == 0) return done;
    if (got < 0 && errno != EINTR) return -errno;
    if (got > 0) done += got;
  }
  return size;
}

}  // namespace

// Without O_NONBLOCK, opening a pipe would wait for a writer.
int Files::OpenForReading(const std::string& path) {
  return open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

Files::Files(std::vector<std::string> paths, Opener opener)
    : paths_(std::move(paths)), opener_(opener), descriptors_(paths_.size()) {
  for (std::atomic<int>& descriptor : descriptors_) descriptor = -1;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  most_open_ = limit.rlim_cur / 4;
}

Files::~Files() {
  for (const int descriptor : descriptors_) {
    if (descriptor < 0) continue;
    close(descriptor);
    --open_files;
  }
}

bool Files::Keep(size_t file, int descriptor) {
  int none = -1;
  if (++open_files <= most_open_ && descriptors_[file].compare_exchange_strong(none, descriptor)) {
    return true;
  }
  --open_files;
  return false;
}

size_t Files::Read(size_t file, uint64_t offset, size_t size, uint8_t* out) {
  int descriptor = descriptors_[file];
  bool kept = true;
  if (descriptor < 0) {
    descriptor = opener_(paths_[file]);
    if (descriptor < 0) throw CannotRead(paths_[file], errno);
    kept = Keep(file, descriptor);
  }
  const ssize_t read = ReadAll(descriptor, offset, size, out);
  if (!kept) close(descriptor);
  if (read < 0) throw CannotRead(paths_[file], -read);
  return read;
}

}  // namespace liquid
