// The native half of gpu.py. KERNELS is a file of their image for the first GPU.
//
//   driver KERNELS check    runs the checks of tests/native
//   driver KERNELS race     runs a few that reach every barrier
//   driver KERNELS time HEIGHT WIDTH BATCH REPEATS JPEG...
//                           times the RGB frames on its input, and JPEG files of their size as
//                           `dct`
#include <thread>

#include "custom_ops/base/process.h"
#include "custom_ops/source/transcode.h"
#include "tests/native/cuda_batch.h"
#include "tests/native/trainer.h"

namespace liquid::testing {
namespace {

using cuda::driver;

template <class Queue>
double MedianSeconds(int repeats, Queue queue) {
  cuda::Event start, end;
  driver().create_event(&start, 0);
  driver().create_event(&end, 0);
  std::vector<float> milliseconds(repeats);
  for (float& one : milliseconds) {
    driver().record_event(start, nullptr);
    queue();
    driver().record_event(end, nullptr);
    driver().synchronize_event(end);
    driver().milliseconds_between(&one, start, end);
  }
  driver().destroy_event(start);
  driver().destroy_event(end);
  std::sort(milliseconds.begin(), milliseconds.end());
  return milliseconds[repeats / 2] / 1e3;
}

void Report(const std::string& name, size_t read, size_t written, double seconds) {
  std::printf("{\"name\": \"%s\", \"read\": %zu, \"written\": %zu, \"seconds\": %g}\n",
              name.c_str(), read, written, seconds);
}

struct Frames {
  Shape shape;
  std::vector<Bytes> pixels;
  size_t batch_size;
  int repeats;

  std::vector<Bytes> EncodedAs(Format format) const {
    std::vector<Bytes> images;
    for (const Bytes& frame : pixels) images.push_back(Encoded(format, shape, frame));
    return images;
  }
};

// The compressed bytes are on the device already. It reports only a batch whose pixels are right.
void TimeKernels(const std::vector<Bytes>& images, const std::string& name, const Frames& frames) {
  const Shape& shape = frames.shape;
  Random random(1);
  const auto time = [&](const char* workload, Window from, uint32_t height, uint32_t width) {
    Batch batch(Shape{height, width, shape.channels, shape.depth});
    for (size_t slot = 0; slot < frames.batch_size; ++slot) {
      from.top = random() % (shape.height - from.height + 1);
      from.left = random() % (shape.width - from.width + 1);
      const size_t i = slot % images.size();
      batch.AddExcerpt(ExcerptBytes(images[i], from), shape, frames.pixels[i],
                       {from, Whole(batch.canvas.shape), 0});
    }
    context = name + ", " + workload;
    double seconds;
    CHECK(batch.RunWith(random, false,
                        [&](auto queue) { seconds = MedianSeconds(frames.repeats, queue); }) == -1);
    for (size_t slot = 0; slot < batch.slots.size(); ++slot) CHECK(batch.SlotIsRight(slot));
    Report(context, batch.input.size(), batch.out.size(), seconds);
  };
  const uint32_t side = std::min({512u, shape.height, shape.width});
  time("whole", Whole(shape), shape.height, shape.width);
  time("cropped", {0, 0, side, side}, side, side);
  time("cropped and resized", {0, 0, side, side}, 224, 224);
}

// Whole frames from the page cache to a framework's memory, beside a copy of their bytes.
void TimeEngine(const std::vector<Bytes>& images, const std::string& name, const Frames& frames) {
  const Shape flat{frames.shape.height, frames.shape.width, 1, 1};
  const Bytes mask = Encoded(Format::kPacked, flat, Bytes(flat.bytes()));
  constexpr int64_t kSteps = 4, kWarmingSteps = 40;
  StoredDataset dataset(frames.batch_size);
  size_t stored = 0;
  while (dataset.rows.size() < kSteps * frames.batch_size) {
    const Bytes& image = images[dataset.rows.size() % images.size()];
    dataset.Add(image, mask);
    stored += image.size();
  }
  dataset.WriteIndex(dataset.rows);
  Settings settings;
  settings.size = {};
  settings.stored_size = {flat.height, flat.width};
  settings.batch_size = frames.batch_size;
  settings.threads = std::thread::hardware_concurrency();
  settings.images_only = true;
  const Engine engine = Open(dataset, settings);
  const size_t written = frames.batch_size * frames.shape.bytes();
  const DeviceBytes out{Bytes(written), 0};
  Trainer trainer;
  Clock::time_point start;
  LiquidKey key{};
  for (int64_t number = 0; number < kWarmingSteps + frames.repeats; ++number) {
    if (number == kWarmingSteps) start = Clock::now();
    key = {0, 0, number / kSteps, number % kSteps, 0, 0, 0};
    LiquidBatch* batch;
    CHECK_OK(liquid_take(engine.get(), &key, nullptr, &trainer.gpu, &batch));
    CHECK_OK(liquid_deliver_output(batch, 0, &trainer.gpu, out.data()));
    liquid_release_batch(batch);
  }
  driver().synchronize_stream(trainer.stream);
  const double seconds = NanosecondsSince(start) / 1e9 / frames.repeats;
  std::vector<Bytes> expected;
  key.gpu = -1;
  CHECK_OK(Take(engine, key, &expected));
  CHECK(out.Read() == expected[0]);
  Report(name + ", engine", stored / kSteps, written, seconds);

  void* pinned;
  const size_t size = std::min(stored / kSteps, written);
  driver().allocate_pinned(&pinned, size, 0);
  const double copy = MedianSeconds(
      frames.repeats, [&] { driver().copy_to_device(out.data(), pinned, size, nullptr); });
  Report(name + ", upload of those bytes", stored / kSteps, written,
         copy * (stored / kSteps) / size);
  driver().free_pinned(pinned);
}

// The pixels that the kernels must give are libjpeg-turbo's.
void TimeJpegs(Frames frames, const std::vector<std::string>& paths) {
  const auto scratch = std::make_unique<Scratch>();
  std::vector<Bytes> images;
  for (const std::string& path : paths) {
    std::ifstream stream(path, std::ios::binary);
    const Bytes file(std::istreambuf_iterator<char>(stream), {});
    uint8_t* const pixels = frames.pixels.emplace_back(frames.shape.bytes()).data();
    const auto image = TranscodeAndCompare({file.data(), file.size(), frames.shape, false}, 1,
                                           scratch.get(), pixels);
    CHECK(image.data != nullptr);
    images.emplace_back(image.data.get(), image.data.get() + image.size);
  }
  TimeKernels(images, "dct", frames);
  TimeEngine(images, "dct", frames);
}

void Time(Frames frames) {
  for (Bytes frame(frames.shape.bytes()); std::fread(frame.data(), frame.size(), 1, stdin) == 1;) {
    frames.pixels.push_back(frame);
  }
  CHECK(!frames.pixels.empty() && frames.batch_size > 0 && frames.repeats > 0);
  TimeKernels(frames.EncodedAs(Format::kPacked), "packed", frames);
  TimeKernels(frames.EncodedAs(Format::kDense), "dense", frames);
  TimeKernels(frames.EncodedAs(Format::kRaw), "raw", frames);

  const Bytes batch(frames.batch_size * frames.shape.bytes(), 1);
  const DeviceBytes from(batch, 0), to(batch, 0);
  const auto copy = [&] { driver().copy_on_device(to.data(), from.data(), batch.size(), nullptr); };
  Report("device-to-device copy", batch.size(), batch.size(), MedianSeconds(frames.repeats, copy));
  TimeEngine(frames.EncodedAs(Format::kPacked), "packed", frames);
}

}  // namespace
}  // namespace liquid::testing

int main(int count, char** arguments) {
  using namespace liquid::testing;
  CHECK(count >= 3);
  const std::string command = arguments[2];
  const auto number = [&](int i) { return uint32_t(std::stoul(arguments[i])); };
  try {
    UseGpu(0, arguments[1]);
    if (command == "race") {
      RunBarrierChecks();
      RUN(AugmentKernelsMatchTheReference);
    } else if (command == "check") {
      RunCudaChecks();
      RUN(AugmentKernelsMatchTheReference);
      RunQueueChecks();
    } else {
      CHECK(command == "time" && count > 7);
      const Frames frames{{number(3), number(4), 3, 1}, {}, number(5), int(number(6))};
      Time(frames);
      TimeJpegs(frames, {arguments + 7, arguments + count});
    }
  } catch (const liquid::Error& error) {
    std::fprintf(stderr, "%s\n", error.message.c_str());
    return 1;
  }
  liquid_begin_exit();
}
