#include "custom_ops/reading/remote.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>

#include "custom_ops/ops/kernel.h"

namespace liquid {
namespace {

struct Unanswered {
  uint8_t* out;
  size_t size;
  std::promise<size_t> read;

  void Fail(const Error& error) { read.set_exception(std::make_exception_ptr(error)); }
};

struct Requests {
  std::mutex mutex;
  std::condition_variable wake;
  std::deque<LiquidRequest> untaken;
  std::map<uint64_t, Unanswered> unanswered;
  uint64_t last = 0;
  bool closed = false;
};

// Never destroyed: threads can outlive static objects.
Requests& requests = *new Requests;

Error Closed() { return {TF_CANCELLED, "Python is exiting."}; }

}  // namespace

size_t ReadRemote(const std::string& url, uint64_t offset, size_t size, uint8_t* out) {
  if (size == 0) return 0;
  LiquidRequest request{0, offset, size, {}};
  Require(url.size() < sizeof request.url, url, " is too long a path.");
  url.copy(request.url, url.size());
  std::future<size_t> read;
  {
    const std::lock_guard lock(requests.mutex);
    if (requests.closed) throw Closed();
    request.number = ++requests.last;
    read = (requests.unanswered[request.number] = {out, size, {}}).read.get_future();
    requests.untaken.push_back(request);
  }
  requests.wake.notify_one();
  return read.get();
}

}  // namespace liquid

using liquid::requests;

bool liquid_remote_take(LiquidRequest* request) {
  std::unique_lock lock(requests.mutex);
  requests.wake.wait(lock, [] { return requests.closed || !requests.untaken.empty(); });
  if (requests.closed) return false;
  *request = requests.untaken.front();
  requests.untaken.pop_front();
  return true;
}

void liquid_remote_answer(uint64_t number, bool failed, const char* data, size_t size) {
  std::unique_lock lock(requests.mutex);
  const auto node = requests.unanswered.extract(number);
  lock.unlock();
  if (node.empty()) return;
  liquid::Unanswered& request = node.mapped();
  // Not UNAVAILABLE, which TensorFlow takes to mean that a worker was lost.
  if (failed) return request.Fail({TF_UNKNOWN, {data, size}});
  size = std::min(size, request.size);
  std::copy_n(reinterpret_cast<const uint8_t*>(data), size, request.out);
  request.read.set_value(size);
}

void liquid_remote_close() {
  const std::lock_guard lock(requests.mutex);
  requests.closed = true;
  for (auto& [number, request] : requests.unanswered) request.Fail(liquid::Closed());
  requests.unanswered.clear();
  requests.wake.notify_all();
}
