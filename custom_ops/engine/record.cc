// TensorFlow's own parser is not at hand, since the engine loads without it.
#include "custom_ops/engine/record.h"

#include <cstring>

namespace liquid {
namespace {

struct Malformed {};

enum WireType { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

std::string_view TakeBytes(std::string_view* rest, uint64_t size) {
  if (size > rest->size()) throw Malformed();
  const std::string_view taken = rest->substr(0, size);
  rest->remove_prefix(size);
  return taken;
}

uint64_t TakeVarint(std::string_view* rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const uint8_t byte = TakeBytes(rest, 1)[0];
    value |= uint64_t{byte & 127u} << shift;
    if (byte < 128) return value;
  }
  throw Malformed();
}

// Calls visit(number, bytes). A number's bytes are the same as in a packed list of it.
template <class Visit>
void ForEachField(std::string_view message, Visit visit) {
  while (!message.empty()) {
    const uint64_t tag = TakeVarint(&message);
    std::string_view after = message;
    if (tag % 8 == kVarint) {
      TakeVarint(&after);
      visit(tag / 8, TakeBytes(&message, message.size() - after.size()));
    } else if (tag % 8 == kSized) {
      visit(tag / 8, TakeBytes(&message, TakeVarint(&message)));
    } else if (tag % 8 == kFixed32 || tag % 8 == kFixed64) {
      visit(tag / 8, TakeBytes(&message, tag % 8 == kFixed32 ? 4 : 8));
    } else {
      throw Malformed();
    }
  }
}

template <class Visit>
void ForEachOf(uint64_t wanted, std::string_view message, Visit visit) {
  ForEachField(message, [&](uint64_t number, std::string_view bytes) {
    if (number == wanted) visit(bytes);
  });
}

Feature ReadLists(std::string_view lists) {
  enum { kStrings = 1, kFloats, kIntegers };
  Feature feature;
  feature.found = true;
  ForEachField(lists, [&](uint64_t kind, std::string_view list) {
    ForEachOf(1, list, [&](std::string_view values) {
      if (kind == kStrings) feature.strings.push_back(values);
      while (kind == kIntegers && !values.empty()) feature.integers.push_back(TakeVarint(&values));
      while (kind == kFloats && !values.empty()) {
        std::memcpy(&feature.floats.emplace_back(), TakeBytes(&values, 4).data(), 4);
      }
    });
  });
  return feature;
}

}  // namespace

Feature FindFeature(std::string_view record, std::string_view key) {
  Feature feature;
  try {
    ForEachOf(1, record, [&](std::string_view features) {
      ForEachOf(1, features, [&](std::string_view entry) {
        std::string_view own_key, lists;
        ForEachField(entry, [&](uint64_t number, std::string_view bytes) {
          if (number == 1) own_key = bytes;
          if (number == 2) lists = bytes;
        });
        if (own_key == key) feature = ReadLists(lists);
      });
    });
  } catch (const Malformed&) {
    return {};
  }
  return feature;
}

}  // namespace liquid
