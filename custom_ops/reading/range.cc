#include "custom_ops/reading/range.h"

#include <utility>

#include "custom_ops/ops/kernel.h"

namespace liquid {

void Range::Then(Storage& storage, std::function<void()> next) {
  std::unique_lock lock(mutex_);
  if (state_ == kRead) {
    lock.unlock();
    return next();
  }
  waiting_.push_back(std::move(next));
  if (std::exchange(state_, kReading) == kReading) return;
  lock.unlock();
  try {
    read_ =
        storage.Read(shard_, begin_, size_, static_cast<uint8_t*>(buffer_.emplace(size_).data()));
  } catch (...) {
    error_ = std::current_exception();
  }
  lock.lock();
  state_ = kRead;
  const auto waiting = std::exchange(waiting_, {});
  lock.unlock();
  for (const auto& each : waiting) each();
}

Held Range::Slice(Row row, int part) {
  if (error_) std::rethrow_exception(error_);
  Require(row.begin(part) >= begin_ && row.end(part) <= begin_ + size_,
          "A record is outside its block.");
  const size_t at = std::min<uint64_t>(row.begin(part) - begin_, read_);
  return {{shared_from_this(), static_cast<const uint8_t*>(buffer_->data()) + at},
          std::min<size_t>(row.span(part).size, read_ - at)};
}

}  // namespace liquid
