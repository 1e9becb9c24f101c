#include "custom_ops/io/range.h"

#include <utility>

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
    buffer_ = NewBuffer(size_);
    read_ = storage.Read(shard_, begin_, size_, buffer_.get());
  } catch (...) {
    error_ = std::current_exception();
  }
  lock.lock();
  state_ = kRead;
  const auto waiting = std::exchange(waiting_, {});
  lock.unlock();
  for (const auto& each : waiting) each();
}

Held Range::Slice(Row row, int column) {
  if (error_) std::rethrow_exception(error_);
  Require(row.begin(column) >= begin_ && row.end(column) <= begin_ + size_,
          "A record is outside its block.");
  const size_t at = std::min<uint64_t>(row.begin(column) - begin_, read_);
  return {{buffer_, buffer_.get() + at}, std::min<size_t>(row.span(column).size, read_ - at)};
}

}  // namespace liquid
