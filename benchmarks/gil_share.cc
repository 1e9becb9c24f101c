// Measures the share of a process's CPU time in which the running thread holds Python's GIL.
// convert.py compiles it and loads it with ctypes.
#include <signal.h>
#include <sys/time.h>

#include <atomic>

extern "C" int PyGILState_Check();

namespace {

std::atomic<long> samples, samples_with_gil;

// The kernel sends SIGPROF to the thread that has used up the interval.
void Sample(int) {
  ++samples;
  samples_with_gil += PyGILState_Check();
}

}  // namespace

extern "C" void start_sampling() {
  struct sigaction action = {};
  action.sa_handler = Sample;
  action.sa_flags = SA_RESTART;
  sigaction(SIGPROF, &action, nullptr);
  const itimerval every_millisecond{{0, 1000}, {0, 1000}};
  setitimer(ITIMER_PROF, &every_millisecond, nullptr);
}

extern "C" double stop_sampling() {
  const itimerval never{};
  setitimer(ITIMER_PROF, &never, nullptr);
  return double(samples_with_gil.exchange(0)) / samples.exchange(0);
}
