#include "custom_ops/io/converter.h"

#include <mutex>
#include <shared_mutex>

#include "custom_ops/base/process.h"

namespace liquid {
namespace {

std::atomic<Converter> current = nullptr;

struct Calls {
  std::shared_mutex mutex;  // Each call shares it.
};

}  // namespace

void SetConverter(Converter converter) {
  current = converter;
  const std::lock_guard wait(PerProcess<Calls>().mutex);
}

Conversion Convert(int64_t engine, int64_t number) {
  const std::shared_lock call(PerProcess<Calls>().mutex);
  const Converter converter = current;
  if (converter == nullptr) throw Error{Code::kCancelled, "Python is exiting."};
  Conversion conversion;
  converter(engine, number, &conversion);
  if (conversion.error) throw *conversion.error;
  return conversion;
}

}  // namespace liquid
