// What all the reads of one dataset share.
#pragma once

#include "custom_ops/reading/cache.h"
#include "custom_ops/reading/storage.h"
#include "custom_ops/reading/workers.h"

namespace liquid {

struct StoreSettings {
  std::vector<std::string> shards;
  bool remote;
  double max_rate;
  int threads;
  CacheSettings cache;
  std::vector<Part> parts;           // Those that are wanted, in the order of a row.
  bool tolerate;                     // Damage is reported beside the data, and is no error.
  std::vector<int64_t> shard_sizes;  // As the manifest has them.
};

struct Store {
  explicit Store(StoreSettings settings)
      : storage(std::move(settings.shards), settings.remote, settings.max_rate),
        cache(std::move(settings.cache)),
        workers(settings.threads),
        parts(std::move(settings.parts)),
        tolerate(settings.tolerate),
        shard_sizes(std::move(settings.shard_sizes)) {}

  // Then there is nothing to wait for, and a decode thread reads its own batch. Bytes that another
  // core read ahead make crops a fifth slower.
  bool instant() const { return storage.instant() && !cache.on_disk(); }

  Storage storage;
  Cache cache;
  const Workers workers;
  const std::vector<Part> parts;
  const bool tolerate;
  const std::vector<int64_t> shard_sizes;
  std::atomic<bool> storage_binds = true;
  std::atomic<int64_t> hits = 0, misses = 0;  // Of examples.
};

}  // namespace liquid
