#include "custom_ops/io/storage.h"

#include <sys/resource.h>

#include "custom_ops/base/trace.h"
#include "custom_ops/io/remote.h"

namespace liquid {
namespace {

long TimesBlocked() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

std::vector<std::string> PathsOf(const std::vector<Fields>& shards) {
  std::vector<std::string> paths;
  for (const Fields& shard : shards) paths.emplace_back(shard.Bytes("path"));
  return paths;
}

}  // namespace

Storage::Storage(const Fields& fields)
    : files_(PathsOf(fields.List("shards"))), max_rate_(fields.Real("max_rate")) {
  for (const Fields& shard : fields.List("shards")) {
    sizes_.push_back(shard.Integer("size"));
    is_remote_.push_back(shard.Integer("remote"));
    has_remote_ |= is_remote_.back();
  }
}

// A read waits out its own bytes before it starts, so the cap holds from the first one.
void Storage::WaitForTurn(size_t size) {
  // Time unused for this long is made up for, since threads wake late.
  constexpr std::chrono::milliseconds kCredit{10};
  const std::chrono::duration<double> seconds(size / max_rate_);
  std::unique_lock lock(mutex_);
  booked_until_ = std::max(booked_until_, Clock::now() - kCredit);
  const Clock::time_point turn = booked_until_ += std::chrono::ceil<Clock::duration>(seconds);
  if (turn > Clock::now() && wake_.wait_until(lock, turn, [&] { return closed_; })) {
    throw Error{Code::kCancelled, "The dataset is closed."};
  }
}

void Storage::CountRead(size_t size) {
  if (max_rate_ > 0) WaitForTurn(size);
  bytes_read_ += size;
}

void Storage::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  wake_.notify_all();
}

size_t Storage::ReadLocal(uint32_t shard, uint64_t offset, size_t size, uint8_t* out) {
  // Asking whether a read blocked costs as much as a small read, so then only one in each MB is
  // watched, and no fewer than one in 32.
  constexpr size_t kWatchedEvery = 1 << 20, kLeastCounted = kWatchedEvery / 32;
  thread_local size_t unwatched = 0;
  const bool was_instant = instant();
  unwatched += std::max(size, kLeastCounted);
  if (max_rate_ > 0 || (was_instant && unwatched < kWatchedEvery)) {
    return files_.Read(shard, offset, size, out);
  }
  unwatched = 0;
  const long blocked = TimesBlocked();
  const size_t read = files_.Read(shard, offset, size, out);
  if (TimesBlocked() != blocked) {
    unblocked_reads_ = 0;
  } else if (!was_instant) {
    ++unblocked_reads_;
  }
  return read;
}

size_t Storage::Read(uint32_t shard, uint64_t offset, size_t size, uint8_t* out) {
  const TraceSpan span("liquid read");
  if (max_rate_ > 0) WaitForTurn(size);
  const size_t read = is_remote_[shard] ? ReadRemote(path(shard), offset, size, out)
                                        : ReadLocal(shard, offset, size, out);
  bytes_read_ += read;
  return read;
}

}  // namespace liquid
