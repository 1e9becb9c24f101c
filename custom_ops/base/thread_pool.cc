#include "custom_ops/base/thread_pool.h"

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

#include "custom_ops/base/error.h"

namespace liquid {

class ThreadPool::Queue : public std::enable_shared_from_this<Queue> {
 public:
  Queue(const char* name, int size) : size(size), name_(name) {}

  void Add(uint64_t rank, size_t count, size_t grain, Work work) {
    const std::shared_ptr<Job> job(new Job{rank, count, grain, std::move(work)});
    const std::lock_guard lock(mutex_);
    const auto added = jobs_.emplace(rank, job);
    NoteFirstRank();
    CallOne();
    if (threads_ > 0) return;
    jobs_.erase(added);
    NoteFirstRank();
    throw Error{Code::kResourceExhausted,
                "liquid_tf cannot start a thread. Raise the limit on processes (ulimit -u, or the "
                "container's pids limit), or free some memory."};
  }

  // Idle threads end now.
  void Close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    wake_.notify_all();
  }

  const int size;

 private:
  static constexpr std::chrono::seconds kIdleLife{3};

  struct Job {
    const uint64_t rank;
    const size_t count, grain;
    const Work work;
    std::atomic<size_t> next = 0;
  };

  void NoteFirstRank() { first_rank_ = jobs_.empty() ? UINT64_MAX : jobs_.begin()->first; }

  // A thread takes the lock once to join a job, and then stays with it until more urgent work
  // comes.
  void WorkOn(Job& job, size_t begin) const {
    for (; begin < job.count; begin = job.next.fetch_add(job.grain)) {
      job.work(begin, std::min(begin + job.grain, job.count));
      if (first_rank_ < job.rank) return;
    }
  }

  // Only one thread is called at a time, and it calls the next if work remains. So short work that
  // does not block is done by a few threads.
  void CallOne() {
    if (called_ || jobs_.empty() || (idle_ == 0 && threads_ == size)) return;
    if (idle_ > 0) {
      wake_.notify_one();
    } else {
      try {
        std::thread([self = shared_from_this()] { self->Serve(); }).detach();
      } catch (const std::system_error&) {
        return;  // Those that there are do the work.
      }
      ++threads_;
    }
    called_ = true;
  }

  void Serve() {
    pthread_setname_np(pthread_self(), name_);
    std::unique_lock lock(mutex_);
    do {
      called_ = false;
      while (!jobs_.empty()) {
        std::shared_ptr<Job> job = jobs_.begin()->second;
        const size_t begin = job->next.fetch_add(job->grain);
        if (begin + job->grain >= job->count) {
          jobs_.erase(jobs_.begin());
          NoteFirstRank();
        }
        CallOne();
        lock.unlock();
        WorkOn(*job, begin);
        job = nullptr;  // What it holds is freed outside the lock.
        lock.lock();
      }
      ++idle_;
      wake_.wait_for(lock, kIdleLife, [&] { return called_ || closed_; });
      --idle_;
    } while (called_);
    --threads_;
  }

  const char* const name_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::multimap<uint64_t, std::shared_ptr<Job>> jobs_;
  std::atomic<uint64_t> first_rank_ = UINT64_MAX;
  int threads_ = 0, idle_ = 0;
  bool called_ = false, closed_ = false;
};

ThreadPool::ThreadPool(const char* name, int size) : queue_(std::make_shared<Queue>(name, size)) {}

ThreadPool::~ThreadPool() { queue_->Close(); }

int ThreadPool::size() const { return queue_->size; }

void ThreadPool::Add(uint64_t rank, size_t count, size_t grain, Work work) const {
  queue_->Add(rank, count, grain, std::move(work));
}

}  // namespace liquid
