// A folder has a sparse copy of each shard, and no record of what is in it: a payload is there if
// it passes its checksums. So a kill, or several processes at once, cannot leave it wrong.
#include "custom_ops/io/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "custom_ops/codec/container.h"
#include "custom_ops/codec/crc32c.h"

namespace liquid {
namespace {

// What the table and malloc take for an entry. liquid_tf/loading/cache.py repeats it.
constexpr int64_t kEntryBytes = 128;

// Exactly `size` bytes. A pooled buffer may be half as large again.
std::shared_ptr<uint8_t> Allocate(size_t size) {
  return {new uint8_t[size], std::default_delete<uint8_t[]>()};
}

bool IsIntact(const uint8_t* data, size_t size, Row row, Column column) {
  const Row::Span span = row.span(column.number);
  if (size != span.size) return false;
  if (!column.pixels || row.is_source(column.number)) return Crc32c(data, size) == span.checksum;
  Header header;
  return ParseImage(data, size, &header) == Status::kOk && header.checksum() == span.checksum &&
         Excerpt::OfImage(header, {0, 0, header.shape.height, header.shape.width}).Verify() ==
             Status::kOk;
}

std::vector<std::string> CopiesIn(const std::vector<Fields>& folders) {
  std::vector<std::string> paths;
  for (const Fields& folder : folders) {
    for (int64_t shard = 0; shard < folder.Integer("shards"); ++shard) {
      paths.push_back(Text(folder.Bytes("path"), "/", shard));
    }
  }
  return paths;
}

// Opens `name` in the folder `parent`, and closes that. Fails unless `name` is private to this user
// and is not a link.
int OpenPrivate(int parent, const std::string& name, int flags) {
  if (parent < 0) return -1;
  const int file = openat(parent, name.c_str(), flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
  const int cause = errno;
  close(parent);
  errno = cause;
  if (file < 0) return -1;
  struct stat status{};
  if (fstat(file, &status) == 0 && status.st_uid == geteuid() && (status.st_mode & 077) == 0 &&
      (S_ISDIR(status.st_mode) || (S_ISREG(status.st_mode) && status.st_nlink == 1))) {
    return file;
  }
  close(file);
  errno = EPERM;
  return -1;
}

// Opens ROOT/USER/VERSION/SHARD. Other users may write to ROOT, and so may replace USER at any
// time.
int OpenCopy(const std::string& path, int flags) {
  const size_t shard = path.rfind('/');
  const size_t version = path.rfind('/', shard - 1);
  const size_t user = path.rfind('/', version - 1);
  const int root = open(path.substr(0, user + 1).c_str(), O_PATH | O_CLOEXEC);
  int folder = OpenPrivate(root, path.substr(user + 1, version - user - 1), O_PATH | O_DIRECTORY);
  folder = OpenPrivate(folder, path.substr(version + 1, shard - version - 1), O_PATH | O_DIRECTORY);
  return OpenPrivate(folder, path.substr(shard + 1), flags);
}

int OpenCopyForReading(const std::string& path) { return OpenCopy(path, O_RDONLY); }

}  // namespace

Cache::Cache(const Fields& fields)
    : most_bytes_(fields.Integer("bytes")),
      admitted_(fields.Array<int64_t>("admitted")),
      on_disk_(!fields.List("folders").empty()),
      copies_(CopiesIn(fields.List("folders")), OpenCopyForReading),
      held_(most_bytes_) {}

bool Cache::Covers(Row row, int column) const {
  const uint32_t shard = row.head().shard;
  return shard < admitted_.size() && int64_t(row.end(column)) <= admitted_[shard];
}

bool Cache::Admits(Row row, int column) const {
  if (!Covers(row, column)) return false;
  if (on_disk()) return !folder_failed_;
  return bytes_ + kEntryBytes + row.span(column).size <= most_bytes_;
}

std::optional<Held> Cache::Find(int64_t example, Row row, Column column) {
  if (!Covers(row, column.number)) return {};
  if (!on_disk()) return held_.Find(example, column.number);
  const size_t size = row.span(column.number).size;
  const Buffer data = NewBuffer(size);
  try {
    const size_t read = copies_.Read(row.head().shard, row.begin(column.number), size, data.get());
    if (IsIntact(data.get(), read, row, column)) return Held{data, size, true};
  } catch (const Error&) {  // Nothing of this shard has been kept, or it was deleted.
  }
  return {};
}

bool Cache::KeepInMemory(int64_t example, int column, const uint8_t* data, size_t size,
                         bool repacked) {
  const std::shared_ptr<uint8_t> copy = Allocate(size);
  std::copy_n(data, size, copy.get());
  const std::lock_guard lock(mutex_);
  const std::optional<Held> old = held_.Find(example, column);
  if (old && !repacked) return true;
  const int64_t growth = size + (old ? -int64_t(old->size) : kEntryBytes);
  if (bytes_ + growth > most_bytes_) return false;
  held_.Put(example, column, {copy, size, true, repacked});
  bytes_ += growth;
  return true;
}

void Cache::Keep(int64_t example, Row row, Column column, Held* held) {
  const uint8_t* const data = held->data.get();
  if (!Admits(row, column.number) || !IsIntact(data, held->size, row, column)) return;
  held->verified = true;
  if (!on_disk()) {
    KeepInMemory(example, column.number, data, held->size, false);
    return;
  }
  const std::string& copy = copies_.path(row.head().shard);
  const int file = OpenCopy(copy, O_WRONLY | O_CREAT);
  // A short write is a miss next time, like any hole.
  if ((file < 0 || pwrite(file, data, held->size, row.begin(column.number)) < 0) &&
      !folder_failed_.exchange(true)) {
    const std::string cause = std::generic_category().message(errno);
    std::fprintf(stderr, "liquid_tf adds no more to the cache in %s: %s.\n",
                 copy.substr(0, copy.rfind('/')).c_str(), cause.c_str());
  }
  if (file >= 0) close(file);
}

void Cache::KeepRepacked(int64_t example, const uint8_t* data, size_t size) {
  if (!KeepInMemory(example, kImageColumn, data, size, true)) refused_repacked_ = true;
}

std::optional<Held> Cache::FindConverted(int64_t example) { return held_.Find(example, 0); }

bool Cache::KeepConverted(int64_t example, const uint8_t* data, size_t size) {
  if (bytes_ + kEntryBytes + int64_t(size) > most_bytes_) return FindConverted(example).has_value();
  return KeepInMemory(example, 0, data, size, false);
}

}  // namespace liquid
