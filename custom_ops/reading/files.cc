#include "custom_ops/reading/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>

#include "custom_ops/ops/kernel.h"

namespace liquid {
namespace {

Error CannotRead(const std::string& path) {
  const int cause = errno;
  const TF_Code code = cause == ENOENT   ? TF_NOT_FOUND
                       : cause == EACCES ? TF_PERMISSION_DENIED
                                         : TF_UNKNOWN;
  return {code, Text(path, " cannot be read: ", std::generic_category().message(cause), ".")};
}

}  // namespace

struct Files::File {
  explicit File(std::string_view name)
      : path(name), descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor < 0) throw CannotRead(path);
  }
  File(const File&) = delete;
  ~File() { close(descriptor); }

  const std::string path;
  const int descriptor;
};

std::shared_ptr<Files::File> Files::Open(size_t number, std::string_view path) {
  std::shared_ptr<File>& place = open_[number % open_.size()];
  {
    const std::lock_guard lock(mutex_);
    if (place != nullptr && place->path == path) return place;
  }
  const auto file = std::make_shared<File>(path);  // Slow on a network, so not under the lock.
  auto displaced = file;
  const std::lock_guard lock(mutex_);
  place.swap(displaced);
  return file;
}

// pread, not mmap: a shard that is cut short under us must give an error, not a signal.
size_t Files::Read(size_t number, std::string_view path, uint64_t offset, size_t size,
                   uint8_t* out) {
  const std::shared_ptr<File> file = Open(number, path);
  for (size_t done = 0; done < size;) {
    const ssize_t got = pread(file->descriptor, out + done, size - done, offset + done);
    if (got == 0) return done;
    if (got < 0 && errno != EINTR) throw CannotRead(file->path);
    if (got > 0) done += got;
  }
  return size;
}

}  // namespace liquid
