#include "custom_ops/reading/workers.h"

#include <pthread.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

namespace liquid {

class Workers::Queue : public std::enable_shared_from_this<Queue> {
 public:
  explicit Queue(int most) : most_(most) {}

  void Add(uint64_t rank, std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.emplace(rank, std::move(task));
    CallOne();
  }

 private:
  static constexpr std::chrono::seconds kIdleLife{3};

  // Only one thread is called at a time, and it calls the next if tasks remain. So tasks that do
  // not block, as on the page cache, are done by a few threads.
  void CallOne() {
    if (called_ || tasks_.empty() || (idle_ == 0 && threads_ == most_)) return;
    if (idle_ > 0) {
      wake_.notify_one();
    } else {
      std::thread([self = shared_from_this()] { self->Serve(); }).detach();
      ++threads_;
    }
    called_ = true;
  }

  void Serve() {
    pthread_setname_np(pthread_self(), "liquid_tf_read");
    std::unique_lock lock(mutex_);
    do {
      called_ = false;
      while (!tasks_.empty()) {
        auto task = tasks_.extract(tasks_.begin());
        CallOne();
        lock.unlock();
        task.mapped()();
        task = {};  // What it holds is freed outside the lock.
        lock.lock();
      }
      ++idle_;
      wake_.wait_for(lock, kIdleLife, [&] { return called_; });
      --idle_;
    } while (called_);
    --threads_;
  }

  const int most_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::multimap<uint64_t, std::function<void()>> tasks_;
  int threads_ = 0, idle_ = 0;
  bool called_ = false;
};

Workers::Workers(int most) : queue_(std::make_shared<Queue>(most)) {}

void Workers::Add(uint64_t rank, std::function<void()> task) const {
  queue_->Add(rank, std::move(task));
}

}  // namespace liquid
