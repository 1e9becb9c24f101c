#include "custom_ops/reading/reader.h"

namespace liquid {
namespace {

struct Readers {
  std::mutex mutex;
  std::map<int64_t, std::weak_ptr<Reader>> living;
  std::map<int64_t, std::shared_ptr<Reader>> held;  // Null until an op has made it.
};

// Never destroyed: ops can outlive static objects.
Readers& readers = *new Readers;

}  // namespace

std::shared_ptr<Reader> Reader::Find(int64_t number,
                                     const std::function<StoreSettings()>& settings) {
  const std::lock_guard lock(readers.mutex);
  for (auto each = readers.living.begin(); each != readers.living.end();) {
    each = each->second.expired() ? readers.living.erase(each) : std::next(each);
  }
  std::shared_ptr<Reader> reader = readers.living[number].lock();
  if (reader != nullptr) return reader;
  const auto held = readers.held.find(number);
  readers.living[number] = reader =
      std::make_shared<Reader>(settings(), held != readers.held.end());
  if (reader->at_home()) held->second = reader;
  return reader;
}

ReadAhead& Reader::ahead(int64_t worker) {
  const std::lock_guard lock(mutex_);
  return ahead_.try_emplace(worker, store_).first->second;
}

int64_t Reader::waited_nanoseconds() {
  const std::lock_guard lock(mutex_);
  int64_t longest = 0;  // Workers wait side by side.
  for (const auto& [_, ahead] : ahead_) longest = std::max(longest, ahead.waited_nanoseconds());
  return longest;
}

}  // namespace liquid

using liquid::readers;

void liquid_reader_hold(int64_t number) {
  const std::lock_guard lock(readers.mutex);
  readers.held.try_emplace(number);
}

void liquid_reader_release(int64_t number) {
  std::unique_lock lock(readers.mutex);
  const auto released = readers.held.extract(number);
  lock.unlock();  // Freeing a large cache takes a while.
}

void liquid_reader_interrupt() { liquid::ReadAhead::Interrupt(); }

void liquid_reader_totals(int64_t number, int64_t totals[5]) {
  const std::lock_guard lock(readers.mutex);
  std::fill_n(totals, 5, 0);
  const auto held = readers.held.find(number);
  if (held == readers.held.end() || held->second == nullptr) return;
  const liquid::Store& store = held->second->store();
  totals[0] = store.storage.bytes_read();
  totals[1] = store.hits;
  totals[2] = store.misses;
  totals[3] = store.cache.bytes();
  totals[4] = held->second->waited_nanoseconds();
}
