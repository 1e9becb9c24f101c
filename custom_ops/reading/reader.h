// A dataset's reads, which its ops and its Python object find by a number.
#pragma once

#include "custom_ops/reading/read_ahead.h"

namespace liquid {

// Safe on many threads.
class Reader {
 public:
  // Makes it if this is the first op to ask. It lives for as long as an op or Python holds it.
  static std::shared_ptr<Reader> Find(int64_t number,
                                      const std::function<StoreSettings()>& settings);

  Reader(StoreSettings settings, bool at_home)
      : store_(std::make_shared<Store>(std::move(settings))), at_home_(at_home) {}
  ~Reader() { store_->storage.Close(); }

  Store& store() const { return *store_; }
  ReadAhead& ahead(int64_t worker);
  // Whether this process made the dataset. A worker of the tf.data service did not.
  bool at_home() const { return at_home_; }
  int64_t waited_nanoseconds();

 private:
  const std::shared_ptr<Store> store_;
  const bool at_home_;
  std::mutex mutex_;
  std::map<int64_t, ReadAhead> ahead_;
};

}  // namespace liquid

extern "C" {

// Python holds the reader of this number from the first call to the second.
__attribute__((visibility("default"))) void liquid_reader_hold(int64_t number);
__attribute__((visibility("default"))) void liquid_reader_release(int64_t number);

// See ReadAhead::Interrupt.
__attribute__((visibility("default"))) void liquid_reader_interrupt();

// Bytes read, cache hits, cache misses, bytes cached in memory, and nanoseconds waited.
__attribute__((visibility("default"))) void liquid_reader_totals(int64_t number, int64_t totals[5]);
}
