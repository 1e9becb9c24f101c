// A folder has a sparse copy of each shard, and no record of what is in it: a payload is there if
// it passes its checksums. So a kill, or several processes at once, cannot leave it wrong.
#include "custom_ops/reading/cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <system_error>

#include "custom_ops/codec/container.h"
#include "custom_ops/codec/crc32c.h"
#include "custom_ops/ops/kernel.h"

namespace liquid {
namespace {

// What the table and malloc take for an entry. liquid_tf/loading/cache.py repeats it.
constexpr int64_t kEntryBytes = 128;

int64_t Key(int64_t example, int part) { return example << 16 | part; }

std::shared_ptr<uint8_t> Allocate(size_t size) {
  return {new uint8_t[size], std::default_delete<uint8_t[]>()};
}

bool IsSound(const uint8_t* data, Row row, Part part) {
  const Row::Span span = row.span(part.number);
  if (!part.pixels || row.is_source(part.number)) return Crc32c(data, span.size) == span.checksum;
  Header header;
  return ParseImage(data, span.size, &header) == Status::kOk &&
         header.checksum() == span.checksum &&
         Excerpt::OfImage(header, {0, 0, header.shape.height, header.shape.width}).Verify() ==
             Status::kOk;
}

}  // namespace

std::string Cache::CopyOf(uint32_t shard) const { return Text(settings_.folder, "/", shard); }

bool Cache::Admits(Row row, int part) const {
  if (int64_t(row.end(part)) > settings_.admitted[row.head().shard]) return false;
  if (on_disk()) return !folder_failed_;
  return bytes_ + kEntryBytes + row.span(part).size <= settings_.bytes;
}

std::optional<Held> Cache::Find(int64_t example, Row row, Part part) {
  const uint32_t shard = row.head().shard;
  if (int64_t(row.end(part.number)) > settings_.admitted[shard]) return {};
  if (!on_disk()) {
    const std::shared_lock lock(mutex_);
    const auto found = held_.find(Key(example, part.number));
    return found == held_.end() ? std::optional<Held>() : found->second;
  }
  const size_t size = row.span(part.number).size;
  const std::shared_ptr<uint8_t> data = Allocate(size);
  try {
    if (files_.Read(shard, CopyOf(shard), row.begin(part.number), size, data.get()) == size &&
        IsSound(data.get(), row, part)) {
      return Held{data, size};
    }
  } catch (const Error&) {  // Nothing of this shard has been kept, or it was deleted.
  }
  return {};
}

bool Cache::KeepInMemory(int64_t example, int part, const uint8_t* data, size_t size,
                         bool repacked) {
  const std::shared_ptr<uint8_t> copy = Allocate(size);
  std::copy_n(data, size, copy.get());
  const std::lock_guard lock(mutex_);
  const auto old = held_.find(Key(example, part));
  if (old != held_.end() && !repacked) return true;
  const int64_t growth = size + (old == held_.end() ? kEntryBytes : -int64_t(old->second.size));
  if (bytes_ + growth > settings_.bytes) return false;
  held_[Key(example, part)] = {copy, size, repacked};
  bytes_ += growth;
  return true;
}

void Cache::Keep(int64_t example, Row row, int part, const uint8_t* data) {
  const size_t size = row.span(part).size;
  if (!Admits(row, part)) return;
  if (!on_disk()) {
    KeepInMemory(example, part, data, size, false);
    return;
  }
  const int file = open(CopyOf(row.head().shard).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  // A short write is a miss next time, like any hole.
  if ((file < 0 || pwrite(file, data, size, row.begin(part)) < 0) &&
      !folder_failed_.exchange(true)) {
    const std::string cause = std::generic_category().message(errno);
    std::fprintf(stderr, "liquid_tf adds no more to the cache in %s: %s.\n",
                 settings_.folder.c_str(), cause.c_str());
  }
  if (file >= 0) close(file);
}

void Cache::KeepRepacked(int64_t example, const uint8_t* data, size_t size) {
  if (!KeepInMemory(example, kImagePart, data, size, true)) refused_repacked_ = true;
}

}  // namespace liquid
