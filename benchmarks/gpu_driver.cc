// The native half of gpu.py.
//
//   driver device                               prints the device's name
//   driver check                                runs the checks of tests/native/cuda_checks.cc
//   driver time HEIGHT WIDTH BATCH REPEATS      times the RGB frames on its input, as JSON lines
#include <cstdio>

#include "benchmarks/gpu_encode.h"
#include "tests/native/cuda_batch.h"

namespace liquid::testing {

Bytes ImageOf(const Case& c) { return EncodePlainly(c.format, c.shape, c.pixels.data()); }

namespace {

template <class Queue>
double MedianSeconds(int repeats, Queue queue) {
  cudaEvent_t start, end;
  CHECK_CUDA(cudaEventCreateWithFlags(&start, 0));
  CHECK_CUDA(cudaEventCreateWithFlags(&end, 0));
  std::vector<float> milliseconds(repeats);
  for (float& one : milliseconds) {
    CHECK_CUDA(cudaEventRecord(start, nullptr));
    queue();
    CHECK_CUDA(cudaEventRecord(end, nullptr));
    CHECK_CUDA(cudaEventSynchronize(end));
    CHECK_CUDA(cudaEventElapsedTime(&one, start, end));
  }
  CHECK_CUDA(cudaEventDestroy(start));
  CHECK_CUDA(cudaEventDestroy(end));
  std::sort(milliseconds.begin(), milliseconds.end());
  return milliseconds[repeats / 2] / 1e3;
}

void Report(const std::string& name, size_t read, size_t written, double seconds) {
  std::printf("{\"name\": \"%s\", \"read\": %zu, \"written\": %zu, \"seconds\": %g}\n",
              name.c_str(), read, written, seconds);
}

// It reports only a batch whose pixels are right.
void TimeBatch(const std::string& name, Batch& batch, int repeats, Random& random) {
  context = name;
  double seconds;
  const auto time = [&](auto queue) { seconds = MedianSeconds(repeats, queue); };
  CHECK(batch.RunWith(random, false, time) == -1);
  for (size_t slot = 0; slot < batch.slots.size(); ++slot) CHECK(batch.SlotIsRight(slot));
  Report(name, batch.excerpts.size(), batch.out.size(), seconds);
}

void TimeFormat(Format format, const std::string& name, const Shape& shape,
                const std::vector<Bytes>& frames, size_t count, int repeats) {
  std::vector<Bytes> images;
  for (const Bytes& frame : frames) images.push_back(EncodePlainly(format, shape, frame.data()));
  Random random(1);
  const auto time = [&](const char* workload, Window from, uint32_t height, uint32_t width) {
    Batch batch(Shape{height, width, shape.channels, shape.depth});
    for (size_t slot = 0; slot < count; ++slot) {
      from.top = random() % (shape.height - from.height + 1);
      from.left = random() % (shape.width - from.width + 1);
      const size_t i = slot % frames.size();
      batch.AddExcerpt(ExcerptBytes(images[i], from), shape, frames[i],
                       {from, Whole(batch.canvas.shape), 0});
    }
    TimeBatch(name + ", " + workload, batch, repeats, random);
  };
  const uint32_t side = std::min({512u, shape.height, shape.width});
  time("whole", Whole(shape), shape.height, shape.width);
  time("cropped", {0, 0, side, side}, side, side);
  time("cropped and resized", {0, 0, side, side}, 224, 224);
}

void Time(const Shape& shape, size_t count, int repeats) {
  std::vector<Bytes> frames;
  for (Bytes frame(shape.bytes()); std::fread(frame.data(), frame.size(), 1, stdin) == 1;) {
    frames.push_back(frame);
  }
  CHECK(!frames.empty() && count > 0 && repeats > 0);
  TimeFormat(Format::kPacked, "packed", shape, frames, count, repeats);
  TimeFormat(Format::kDense, "dense", shape, frames, count, repeats);
  TimeFormat(Format::kRaw, "raw", shape, frames, count, repeats);

  Bytes pixels;
  for (size_t slot = 0; slot < count; ++slot) {
    const Bytes& frame = frames[slot % frames.size()];
    pixels.insert(pixels.end(), frame.begin(), frame.end());
  }
  const DeviceBytes from(pixels, 0), to(pixels, 0);
  Report("device-to-device copy", pixels.size(), pixels.size(), MedianSeconds(repeats, [&] {
           CHECK_CUDA(cudaMemcpyAsync(to.data(), from.data(), pixels.size(),
                                      cudaMemcpyDeviceToDevice, nullptr));
         }));
}

}  // namespace
}  // namespace liquid::testing

int main(int count, char** arguments) {
  using namespace liquid::testing;
  const std::string command = count > 1 ? arguments[1] : "";
  const auto number = [&](int i) { return uint32_t(std::stoul(arguments[i])); };
  if (command == "device") {
    cudaDeviceProp properties;
    CHECK_CUDA(cudaGetDeviceProperties(&properties, 0));
    std::puts(properties.name);
  } else if (command == "check") {
    RunCudaChecks();
  } else {
    CHECK(command == "time" && count == 6);
    Time({number(2), number(3), 3, 1}, number(4), number(5));
  }
}
