#include "custom_ops/io/remote.h"

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>

#include "custom_ops/base/error.h"
#include "custom_ops/base/process.h"

namespace liquid {
namespace {

struct Unanswered {
  uint8_t* out;
  size_t size;
  std::promise<size_t> read;

  void Fail(const Error& error) { read.set_exception(std::make_exception_ptr(error)); }
};

struct Reads {
  std::mutex mutex;
  std::condition_variable wake;
  std::deque<RemoteRead> untaken;
  std::map<uint64_t, Unanswered> unanswered;
  uint64_t last = 0;
  bool closed = false;
};

Error Closed() { return {Code::kCancelled, "Python is exiting."}; }

}  // namespace

size_t ReadRemote(const std::string& url, uint64_t offset, size_t size, uint8_t* out) {
  if (size == 0) return 0;
  Reads& reads = PerProcess<Reads>();
  std::future<size_t> read;
  {
    const std::lock_guard lock(reads.mutex);
    if (reads.closed) throw Closed();
    read = (reads.unanswered[++reads.last] = {out, size, {}}).read.get_future();
    reads.untaken.push_back({reads.last, offset, size, url});
  }
  reads.wake.notify_one();
  return read.get();
}

std::optional<RemoteRead> TakeRemoteRead() {
  Reads& reads = PerProcess<Reads>();
  std::unique_lock lock(reads.mutex);
  reads.wake.wait(lock, [&] { return reads.closed || !reads.untaken.empty(); });
  if (reads.closed) return {};
  RemoteRead read = std::move(reads.untaken.front());
  reads.untaken.pop_front();
  return read;
}

void AnswerRemoteRead(uint64_t number, bool failed, std::string_view answer) {
  Reads& reads = PerProcess<Reads>();
  std::unique_lock lock(reads.mutex);
  const auto node = reads.unanswered.extract(number);
  lock.unlock();
  if (node.empty()) return;
  Unanswered& request = node.mapped();
  // Not "unavailable", which TensorFlow takes to mean that a worker was lost.
  if (failed) return request.Fail({Code::kUnknown, std::string(answer)});
  request.read.set_value(answer.copy(reinterpret_cast<char*>(request.out), request.size));
}

void CloseRemoteReads() {
  Reads& reads = PerProcess<Reads>();
  const std::lock_guard lock(reads.mutex);
  reads.closed = true;
  for (auto& [number, request] : reads.unanswered) request.Fail(Closed());
  reads.unanswered.clear();
  reads.wake.notify_all();
}

}  // namespace liquid
