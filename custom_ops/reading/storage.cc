#include "custom_ops/reading/storage.h"

#include <sys/resource.h>

#include "custom_ops/ops/kernel.h"
#include "custom_ops/ops/trace.h"
#include "custom_ops/reading/remote.h"

namespace liquid {
namespace {

long TimesBlocked() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

}  // namespace

// A read waits out its own bytes before it starts, so the cap holds from the first one.
void Storage::WaitForTurn(size_t size) {
  // Time unused for this long is made up for, since threads wake late.
  constexpr std::chrono::milliseconds kCredit{10};
  const std::chrono::duration<double> seconds(size / max_rate_);
  std::unique_lock lock(mutex_);
  booked_until_ = std::max(booked_until_, Clock::now() - kCredit);
  const Clock::time_point turn = booked_until_ += std::chrono::ceil<Clock::duration>(seconds);
  if (turn > Clock::now() && wake_.wait_until(lock, turn, [&] { return closed_; })) {
    throw Error{TF_CANCELLED, "The dataset is closed."};
  }
}

void Storage::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  wake_.notify_all();
}

size_t Storage::Read(uint32_t shard, uint64_t offset, size_t size, uint8_t* out) {
  const TraceSpan span("liquid read");
  if (max_rate_ > 0) WaitForTurn(size);
  const long blocked = TimesBlocked();
  const size_t read = remote_ ? ReadRemote(shards_[shard], offset, size, out)
                              : files_.Read(shard, shards_[shard], offset, size, out);
  bytes_read_ += read;
  if (remote_ || max_rate_ > 0 || TimesBlocked() != blocked) {
    unblocked_reads_ = 0;
  } else {
    ++unblocked_reads_;
  }
  return read;
}

}  // namespace liquid
