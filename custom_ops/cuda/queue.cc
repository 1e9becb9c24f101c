// tests/native/check-waits deletes each line that ends in a "Wait:" comment, and expects a failure.
#include "custom_ops/cuda/queue.h"

#include <algorithm>

#include "custom_ops/base/error.h"
#include "custom_ops/base/process.h"
#include "custom_ops/base/trace.h"

namespace liquid::cuda {
namespace {

struct Exit {
  std::shared_mutex mutex;
  std::atomic<bool> begun = false;
};

// For excerpts that are larger than their slots, and as much again for the windows to be resized.
size_t RoomFor(size_t pixel_bytes) {
  return std::clamp<size_t>(16 * pixel_bytes, 16 << 20, 256 << 20);
}

double SecondsBetween(Event first, Event second) {
  float milliseconds;
  driver().milliseconds_between(&milliseconds, first, second);
  return milliseconds / 1e3;
}

template <class Copy>
void CopyFor(const Consumer& consumer, Copy copy) {
  if (consumer.stream) return copy(*consumer.stream);
  driver().synchronize_context();  // Wait: the consumer's work may still use the destination.
  copy(nullptr);
  driver().synchronize_context();  // Wait: its later work must find the copy done.
}

}  // namespace

// The driver has taken the bytes of pageable memory by the time that it returns.
void Consumer::CopyFromHost(void* to, const void* from, size_t size) const {
  CopyFor(*this, [&](Stream on) { driver().copy_to_device(to, from, size, on); });
}

ExitGuard::ExitGuard() : lock_(PerProcess<Exit>().mutex) {}

bool ExitGuard::exiting() const { return PerProcess<Exit>().begun; }

void ExitGuard::BeginExit() {
  PerProcess<Exit>().begun = true;
  const std::lock_guard wait(PerProcess<Exit>().mutex);
}

struct Queue::Entry {
  enum State { kWaiting, kRunning, kDecoded };

  std::shared_ptr<Upload> upload;
  uint64_t rank;
  State state = kWaiting;
  RingSlot* slot = nullptr;
  bool awaited = false, dropped = false;
  uint32_t malformed = kNoSlot;
  std::exception_ptr error = nullptr;
};

class Queue::Ticket {
 public:
  Ticket(std::shared_ptr<Queue> queue, Entry* entry) : entry(entry), queue_(std::move(queue)) {}
  Ticket(const Ticket&) = delete;
  ~Ticket() {
    const std::lock_guard lock(queue_->mutex_);
    entry->dropped = true;
    if (entry->state != Entry::kRunning) queue_->Forget(entry);
    queue_->Wake();
  }

  Entry* const entry;

 private:
  const std::shared_ptr<Queue> queue_;
};

std::shared_ptr<Queue> Queue::Open(Settings settings, const Consumer& consumer) {
  const Layout layout(settings.targets, settings.count);
  const size_t room = RoomFor(layout.upload_bytes - layout.table_bytes);
  const Capacity capacity{layout.upload_bytes + room,
                          layout.output_bytes,
                          (settings.value_bytes + 63) / 64 * 64,
                          room,
                          layout.augment_bytes,
                          layout.has_views ? room : 0};
  std::shared_ptr<uint8_t> memory =
      consumer.allocate(capacity.scratch_bytes + capacity.upload_bytes +
                        kRingSize * (capacity.output_bytes + capacity.value_bytes) +
                        capacity.window_bytes + capacity.augment_bytes);
  if (memory == nullptr) return nullptr;
  const std::shared_ptr<Queue> queue(new Queue(std::move(settings), capacity, std::move(memory)));
  queue->Start(consumer);
  return queue;
}

Queue::Queue(Settings settings, const Capacity& capacity, std::shared_ptr<uint8_t> memory)
    : settings_(std::move(settings)),
      capacity_(capacity),
      device_(Device::Current()),
      memory_(std::move(memory)) {}

void Queue::Start(const Consumer& consumer) {
  int lowest, highest;
  driver().priority_range(&lowest, &highest);
  // Our kernels are short, and training would otherwise hold them back until it needs their batch.
  driver().create_stream(&stream_, kNonBlockingStream, highest);
  // A blocking wait leaves the core to the threads that decode.
  for (Event& mark : marks_) driver().create_event(&mark, kBlockingEvent);
  uint8_t* output = memory_.get() + capacity_.scratch_bytes + capacity_.upload_bytes;
  for (RingSlot& slot : ring_) {
    slot.output = output;
    output += capacity_.output_bytes + capacity_.value_bytes;
    driver().create_event(&slot.delivered, kUntimedEvent);
  }
  window_room_ = output;
  augment_room_ = output + capacity_.window_bytes;
  if (consumer.stream) {
    driver().record_event(marks_[kDone], *consumer.stream);
    driver().make_stream_wait(stream_, marks_[kDone], 0);  // Wait: the memory had another use.
  } else {
    driver().synchronize_context();  // Wait: the same, for a consumer without a stream.
  }
}

// The stream is idle, and copies from the ring are ordered before the consumer's next use of it.
Queue::~Queue() {
  const ExitGuard guard;
  if (guard.exiting()) {
    new std::shared_ptr<uint8_t>(std::move(memory_));  // Its allocator may be gone.
    return;
  }
  const ContextScope scope(device_.context());
  for (uint8_t* pinned : idle_pinned_) driver().free_pinned.Try(pinned);
  for (const Event mark : marks_) driver().destroy_event.Try(mark);
  for (const RingSlot& slot : ring_) driver().destroy_event.Try(slot.delivered);
  driver().destroy_stream.Try(stream_);
  memory_ = nullptr;
}

// Pinning is slow and unpinning waits for the GPU, so the buffers last as long as the queue.
std::shared_ptr<uint8_t> Queue::TakePinned() {
  void* data = nullptr;
  if (const std::lock_guard lock(pinned_mutex_); !idle_pinned_.empty()) {
    data = idle_pinned_.back();
    idle_pinned_.pop_back();
  }
  if (data == nullptr) {
    const ContextScope scope(device_.context());
    driver().allocate_pinned(&data, pinned_bytes(), 0);
  }
  return {static_cast<uint8_t*>(data), [self = shared_from_this()](uint8_t* pinned) {
            const std::lock_guard lock(self->pinned_mutex_);
            self->idle_pinned_.push_back(pinned);
          }};
}

std::shared_ptr<Upload> Queue::NewUpload(std::vector<Target> targets, size_t count) {
  Layout layout(targets, count);
  if (layout.upload_bytes > capacity_.upload_bytes ||
      layout.output_bytes > capacity_.output_bytes ||
      layout.augment_bytes > capacity_.augment_bytes) {
    return nullptr;
  }
  std::unique_lock lock(mutex_);
  const size_t gpu_examples = share_.Take(count);
  lock.unlock();
  return std::make_shared<Upload>(std::move(targets), std::move(layout), capacity_, count,
                                  gpu_examples, TakePinned());
}

std::shared_ptr<Queue::Ticket> Queue::Submit(std::shared_ptr<Upload> upload, uint64_t rank) {
  const std::lock_guard lock(mutex_);
  Entry* const entry = &entries_.emplace_back(Entry{std::move(upload), rank});
  Wake();
  return std::make_shared<Ticket>(shared_from_this(), entry);
}

void Queue::Forget(Entry* entry) {
  if (entry->slot) entry->slot->owner = nullptr, entry->slot->freed_at = ++slots_freed_;
  entries_.remove_if([&](const Entry& each) { return &each == entry; });
}

// Returns the entry to decode next, if one can have a slot.
Queue::Entry* Queue::AssignSlot() {
  Entry* next = nullptr;
  const auto urgency = [](const Entry& entry) { return std::pair(!entry.awaited, entry.rank); };
  for (Entry& entry : entries_) {
    if (entry.state == Entry::kWaiting && (!next || urgency(entry) < urgency(*next))) next = &entry;
  }
  if (next == nullptr) return nullptr;
  RingSlot* const end = ring_ + kRingSize;
  // The slot that has been free the longest is the likeliest to have been copied from already.
  RingSlot* slot = end;
  for (RingSlot& each : ring_) {
    if (!each.owner && (slot == end || each.freed_at < slot->freed_at)) slot = &each;
  }
  if (slot == end && next->awaited) {
    // The ring is full of guesses. One gives way, and is decoded again if it is wanted after all.
    slot = std::find_if(ring_, end, [](const RingSlot& each) { return !each.owner->awaited; });
    if (slot != end) slot->owner->state = Entry::kWaiting, slot->owner->slot = nullptr;
  }
  if (slot == end) return nullptr;
  next->state = Entry::kRunning;
  next->slot = slot;
  return slot->owner = next;
}

void Queue::Wake() {
  const auto waits = [](const Entry& entry) { return entry.state == Entry::kWaiting; };
  if (draining_ || std::none_of(entries_.begin(), entries_.end(), waits)) return;
  try {
    thread_.Add(0, 1, 1, [self = shared_from_this()](size_t, size_t) { self->Drain(); });
    draining_ = true;
  } catch (...) {
    for (Entry& entry : entries_) {
      if (waits(entry)) entry.state = Entry::kDecoded, entry.error = std::current_exception();
    }
    decoded_.notify_all();
  }
}

void Queue::Drain() {
  std::unique_lock lock(mutex_);
  while (Entry* const entry = AssignSlot()) {
    lock.unlock();
    std::optional<Costs> costs;
    if (const ExitGuard guard; guard.exiting()) {
      entry->error = std::make_exception_ptr(Error{Code::kCancelled, "The process is exiting."});
    } else {
      const ContextScope scope(device_.context());
      try {
        settings_.report(costs.emplace(Decode(*entry)));
      } catch (...) {
        entry->error = std::current_exception();
        driver().synchronize_stream.Try(stream_);  // A queued copy may still use the upload.
      }
    }
    lock.lock();
    if (costs) share_.Update(*costs);
    entry->state = Entry::kDecoded;
    if (entry->dropped) Forget(entry);
    decoded_.notify_all();
  }
  draining_ = false;
}

Costs Queue::Decode(Entry& entry) {
  const TraceSpan span("liquid decode on GPU");
  Upload& upload = *entry.upload;
  const Layout& layout = upload.layout_;
  uint8_t *const scratch = memory_.get(), *const input = scratch + capacity_.scratch_bytes;
  uint8_t* const output = entry.slot->output;
  auto* const status = reinterpret_cast<uint32_t*>(upload.at(0));
  Costs costs{upload.cpu_nanoseconds / 1e9 / settings_.cpu_threads, 0, 0, upload.used_bytes_, 0, 0};

  *status = kNoSlot;
  std::vector<std::vector<Slice>> slices;
  std::vector<std::optional<AugmentPlan>> augmenting(upload.parts_.size());
  std::vector<Slice> window_slices(upload.parts_.size());
  for (size_t i = 0; i < upload.parts_.size(); ++i) {
    Part& part = upload.parts_[i];
    part.input = {input, costs.upload_bytes};
    if (upload.targets_[i].views > 1) window_slices[i] = upload.PlanViews(i, window_room_, status);
    part.out = output + layout.parts[i].pixels;
    if (const Target& target = upload.targets_[i]; target.effect.any()) {
      const size_t table = layout.parts[i].augment_table;
      augmenting[i] = AugmentPlan(target.effect, part.canvas.shape, *target.drawn,
                                  {upload.at(table), input + table, augment_room_, part.out});
      part.out = augment_room_;
    }
    if (part.canvas.class_map) part.canvas.class_map = input + layout.parts[i].class_map;
    auto* const jobs = reinterpret_cast<Job*>(upload.at(layout.parts[i].jobs));
    slices.push_back(PlanPart(part, scratch, capacity_.scratch_bytes, jobs, status));
    for (const Slot& slot : part.slots) {
      if (slot.kind != Slot::kExcerpt) continue;
      costs.excerpt_bytes += slot.size;
      costs.excerpt_pixel_bytes += part.canvas.shape.bytes();
    }
  }

  driver().record_event(marks_[kUploadBegins], stream_);
  driver().copy_to_device(input, upload.at(0), costs.upload_bytes, stream_);
  driver().record_event(marks_[kUploadEnds], stream_);
  driver().make_stream_wait(stream_, entry.slot->delivered, 0);  // Wait: the slot is still read.
  driver().record_event(marks_[kKernelsBegin], stream_);
  if (upload.value_bytes_ > 0) {
    driver().copy_to_device(output + capacity_.output_bytes, upload.at(capacity_.upload_bytes),
                            upload.value_bytes_, stream_);
  }
  for (size_t i = 0; i < upload.parts_.size(); ++i) {
    const Part& part = upload.parts_[i];
    const Layout::Offsets& at = layout.parts[i];
    if (upload.targets_[i].views > 1) {
      Part unmapped{part.canvas, {}, {}, part.input, part.out};  // Each view maps its own classes.
      unmapped.canvas.class_map = nullptr;
      device_.Assemble(unmapped, {window_slices[i]}, reinterpret_cast<Job*>(input + at.window_jobs),
                       reinterpret_cast<uint32_t*>(input), stream_);
    }
    device_.Assemble(part, slices[i], reinterpret_cast<Job*>(input + at.jobs),
                     reinterpret_cast<uint32_t*>(input), stream_);
    if (augmenting[i]) device_.Augment(*augmenting[i], stream_);
    if (upload.targets_[i].class_weights == nullptr) continue;
    const Shape& shape = part.canvas.shape;
    device_.Weigh({output + at.pixels, reinterpret_cast<float*>(input + at.class_weights),
                   reinterpret_cast<float*>(input + layout.slot_weights),
                   shape.height * shape.width, reinterpret_cast<float*>(output + at.pixel_weights)},
                  shape.depth, upload.count_, stream_);
  }
  driver().copy_to_host(status, input, sizeof *status, stream_);
  driver().record_event(marks_[kDone], stream_);
  driver().synchronize_event(marks_[kDone]);  // Wait: the batch and its status are not there yet.

  entry.malformed = *status;
  costs.upload_seconds = SecondsBetween(marks_[kUploadBegins], marks_[kUploadEnds]);
  costs.kernel_seconds = SecondsBetween(marks_[kKernelsBegin], marks_[kDone]);
  return costs;
}

uint32_t Queue::Await(Ticket& ticket) {
  Entry& entry = *ticket.entry;
  std::unique_lock lock(mutex_);
  entry.awaited = true;
  Wake();
  decoded_.wait(lock, [&] { return entry.state == Entry::kDecoded; });  // Wait: for that thread.
  if (entry.error) std::rethrow_exception(entry.error);
  return entry.malformed;
}

void Queue::Deliver(Ticket& ticket, size_t offset, size_t size, void* to,
                    const Consumer& consumer) {
  const TraceSpan span("liquid copy to device");
  const RingSlot& slot = *ticket.entry->slot;
  CopyFor(consumer, [&](Stream on) {
    driver().copy_on_device(to, slot.output + offset, size, on);
    driver().record_event(slot.delivered, on);
  });
}

}  // namespace liquid::cuda
