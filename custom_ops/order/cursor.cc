#include "custom_ops/order/cursor.h"

#include <algorithm>

namespace liquid {

PassStart Cursor::next() const {
  const std::lock_guard lock(mutex_);
  return next_;
}

void Cursor::Move(const PassStart& next) {
  const std::lock_guard lock(mutex_);
  next_ = next;
  joined_.clear();
}

PassStart Cursor::Begin(int64_t branch, int64_t epochs, bool shared) {
  const std::lock_guard lock(mutex_);
  if (branch != 0 && !joined_.empty() && joined_.insert(branch).second) {
    if (!shared) next_.epoch = std::max(next_.epoch, open_.epoch + epochs);
    return open_;
  }
  joined_.clear();
  if (branch != 0) joined_.insert(branch);
  open_ = next_;
  if (shared) {
    // A new order would bring back steps that the skip stands for.
    if (open_.skip > 0) open_.retry = -open_.retry;
    ++next_.retry;
  } else {
    next_ = {next_.seed, next_.epoch + epochs, 0, 0};
  }
  return open_;
}

void Cursor::Close() {
  const std::lock_guard lock(mutex_);
  joined_.clear();
}

void Cursor::Finish(int64_t epoch) {
  const std::lock_guard lock(mutex_);
  if (epoch > next_.epoch) next_ = {next_.seed, epoch, 0, 0};
}

}  // namespace liquid
