// What all the batches of one request share.
#pragma once

#include "custom_ops/base/thread_pool.h"
#include "custom_ops/engine/request.h"
#include "custom_ops/io/catalog.h"
#include "custom_ops/io/storage.h"
#include "custom_ops/order/order.h"

namespace liquid {

struct Dataset {
  explicit Dataset(const Fields& fields)
      : id(fields.Integer("id")),
        request(fields),
        order(fields.Group("order")),
        catalog(fields.Group("catalog")),
        stored(!catalog.empty()),
        storage(fields.Group("storage")),
        cache(fields.Group("cache")),
        record_starts(fields.Array<int64_t>("record_starts")),
        record_ends(fields.Array<int64_t>("record_ends")),
        readers("liquid_tf_read", fields.Integer("read_threads")),
        decoders("liquid_tf_work", fields.Integer("threads")),
        local_workers(std::max<int64_t>(fields.Integer("local_workers"), 1)) {
    Require(readers.size() > 0 && decoders.size() > 0, "The request has no threads.");
    for (uint32_t shard = 0; shard < storage.shards(); ++shard) {
      shard_starts.push_back(shard == 0 ? 0 : shard_starts.back() + storage.size(shard - 1));
    }
  }

  // Otherwise a thread reads each example just before it decodes it. That is faster if there is
  // nothing to wait for: bytes that another core read ahead make crops a fifth slower.
  bool reads_ahead() const {
    return stored && !request.parts.empty() &&
           (!storage.instant() || cache.on_disk() || request.skips_damage);
  }

  const int64_t id;
  const Request request;
  const Order order;
  Catalog catalog;
  const bool stored;  // Otherwise the caller hands over each batch's records.
  Storage storage;
  Cache cache;
  // With blocks: where the record at each place starts and ends, counting the bytes of all shards
  // in turn, and where each shard starts. Without ends, a record ends where the next one starts.
  const std::vector<int64_t> record_starts, record_ends;
  std::vector<int64_t> shard_starts;
  const ThreadPool readers, decoders;
  const int64_t local_workers;  // That share these threads.

  std::atomic<bool> waits_for_storage = true;  // For much of the time, lately.
  std::atomic<bool> said_that_cache_is_full = false;
  Counter cache_hits, cache_misses, skipped;  // Examples.
  // On the GPU path: the images that each side decoded from our formats, and its time on them.
  Counter images_for_gpus, images_on_gpu, gpu_nanoseconds, images_on_cpu, cpu_nanoseconds;
};

}  // namespace liquid
