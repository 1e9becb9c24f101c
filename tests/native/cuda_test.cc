// The CUDA kernels, emulated on the CPU: the checks that a GPU runs too, and a few that it cannot.
#include "benchmarks/gpu_encode.h"
#include "custom_ops/codec/reference.h"
#include "tests/native/cuda_batch.h"

namespace liquid::testing {

Bytes ImageOf(const Case& c) { return Encoded(c.format, c.shape, c.pixels); }

namespace {

void ABatchTakesOneLaunchAndOneMoreToResize() {
  Random random(12);
  const Shape shape{70, 70, 3, 1};
  const Bytes pixels = MakePixels(shape, kPhoto, random);
  Batch batch(shape);
  const auto launches = [&] {
    emulation::device.launches = 0;
    batch.RunAndCompare(random);
    return emulation::device.launches;
  };
  CHECK(launches() == 0);
  batch.AddReady(pixels);
  for (const Format format : {Format::kPacked, Format::kDense, Format::kRaw}) {
    batch.AddImage({format, shape, kPhoto, pixels}, {{1, 2, 60, 65}, {3, 4, 60, 65}, 1});
  }
  CHECK(launches() == 1);
  for (const uint32_t side : {10, 20}) {
    batch.AddImage({Format::kDense, shape, kPhoto, pixels}, {Whole(shape), {0, 0, side, side}, 0});
  }
  CHECK(launches() == 2);
}

void PixelsTooLargeForSharedMemoryTakeSeveralPasses() {
  emulation::device.shared_bytes = emulation::kTuringSharedBytes;
  ForEachCase([](const Case& c, Random& random) {
    if (c.shape.planes() < 7 || c.format == Format::kRaw) return;
    const Window from = RandomWindow(c.shape.height, c.shape.width, random);
    Batch batch(c.shape);
    batch.AddImage(c, {Whole(c.shape), Whole(c.shape), 0});
    batch.AddImage(c, {from, from, 1});
    batch.RunAndCompare(random);
  });
  emulation::device.shared_bytes = emulation::kHopperSharedBytes;
}

void AWrongCallGetsAMessage() {
  alignas(16) uint8_t memory[64];
  LiquidBatch sound{};
  sound.height = sound.width = sound.channels = sound.depth = 2;
  const LiquidScratch room{memory, 16, memory + 16, 16};
  const auto refused = [&](auto change, const char* words) {
    LiquidBatch batch = sound;
    LiquidScratch scratch = room;
    change(batch, scratch);
    const char* message = liquid_cuda_assemble(&batch, &scratch, nullptr);
    return message && std::strstr(message, words);
  };
  CHECK(liquid_cuda_assemble(&sound, &room, nullptr) == nullptr);
  CHECK(refused([](auto& b, auto&) { b.channels = 17; }, "shape"));
  CHECK(refused([](auto& b, auto&) { b.height = b.width = kMaxSide; }, "shape"));
  CHECK(refused([](auto& b, auto&) { b.filter = 3; }, "filter"));
  CHECK(refused([&](auto& b, auto&) { b.class_map = memory; }, "class map"));
  CHECK(refused([&](auto& b, auto&) { b.out = memory + 1; }, "misaligned"));
  CHECK(refused([&](auto&, auto& s) { s.device = memory + 24; }, "misaligned"));
  CHECK(refused([](auto&, auto& s) { s.host_size = 15; }, "too small"));
  CHECK(refused([](auto&, auto& s) { s.device_size = 15; }, "too small"));
}

// A GPU's figures would mislead if the benchmark's images were easier than real ones.
void TheBenchmarksEncoderWritesSoundImagesOfAboutOurSize() {
  double plain[4] = {}, ours[4] = {};
  ForEachCase([&](const Case& c, Random&) {
    const Bytes image = EncodePlainly(c.format, c.shape, c.pixels.data());
    Header header;
    Bytes pixels(c.pixels.size());
    CHECK(ParseImage(image.data(), image.size(), &header) == Status::kOk);
    CHECK(header.format == c.format);
    CHECK(DecodeReference(header, pixels.data()) == Status::kOk && pixels == c.pixels);
    plain[int(c.format)] += image.size();
    ours[int(c.format)] += ImageOf(c).size();
  });
  for (int format = 1; format < 4; ++format)
    CHECK(std::abs(plain[format] / ours[format] - 1) < 0.03);
}

}  // namespace
}  // namespace liquid::testing

int main() {
  using namespace liquid::testing;
  RunCudaChecks();
  RUN(ABatchTakesOneLaunchAndOneMoreToResize);
  RUN(PixelsTooLargeForSharedMemoryTakeSeveralPasses);
  RUN(AWrongCallGetsAMessage);
  RUN(TheBenchmarksEncoderWritesSoundImagesOfAboutOurSize);
}
