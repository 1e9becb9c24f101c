// Runs a harness where there is no libFuzzer.
//   PROGRAM mutate ROUNDS    sound inputs, with seeded changes
//   PROGRAM replay FOLDER    the inputs that libFuzzer kept
//   PROGRAM write FOLDER     writes the sound inputs, for libFuzzer to start from
#include <filesystem>
#include <fstream>

#include "tests/fuzz/harness.h"

namespace liquid::testing {
namespace {

Bytes Mutated(Bytes input, Random& random) {
  Put<uint32_t>(random(), &input[1]);
  for (int left = 1 + random() % 3; left > 0; --left) {
    // Headers, tables and descriptors come first, so aim at them half of the time.
    const size_t span = random() % 2 ? input.size() : std::min<size_t>(input.size(), 90);
    const auto at = input.begin() + random() % span;
    const uint32_t kind = random() % 8;
    if (kind == 0) input.insert(at, random());
    if (kind == 1) input.erase(at);
    if (kind == 2) *at = random() % 2 ? 0 : 0xFF;
    if (kind >= 3) *at ^= kind == 3 ? random() : 1 << random() % 8;
  }
  return input;
}

void Run(const Bytes& input) { LLVMFuzzerTestOneInput(input.data(), input.size()); }

void Mutate(int rounds) {
  const std::vector<Bytes> seeds = Seeds();
  Random random(2);
  for (int round = 0; round < rounds; ++round) Run(Mutated(seeds[round % seeds.size()], random));
  // Too few of either would mean that the inputs no longer get past the checksums.
  CHECK(verdicts[false] > rounds / 10 && verdicts[true] > rounds / 10);
}

void Replay(const std::filesystem::path& folder) {
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    std::ifstream file(entry.path(), std::ios::binary);
    Run(Bytes(std::istreambuf_iterator<char>(file), {}));
  }
}

void Write(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  int number = 0;
  for (const Bytes& seed : Seeds()) {
    std::ofstream(folder / ("seed-" + std::to_string(number++)), std::ios::binary)
        .write(reinterpret_cast<const char*>(seed.data()), seed.size());
  }
}

}  // namespace
}  // namespace liquid::testing

int main(int count, char** arguments) {
  using namespace liquid::testing;
  CHECK(count == 3);
  const std::string verb = arguments[1];
  if (verb == "write") return Write(arguments[2]), 0;
  CHECK(verb == "mutate" || verb == "replay");
  verb == "mutate" ? Mutate(std::stoi(arguments[2])) : Replay(arguments[2]);
  std::printf("ok %s: %d accepted, %d refused\n", arguments[0], verdicts[true], verdicts[false]);
}
