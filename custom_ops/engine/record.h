// Reads features out of a serialized tf.train.Example.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace liquid {

// At most one of the three lists has values. The strings point into the record.
struct Feature {
  bool found = false;
  std::vector<std::string_view> strings;
  std::vector<float> floats;
  std::vector<int64_t> integers;
};

// It is not found either if the record is malformed.
Feature FindFeature(std::string_view record, std::string_view key);

}  // namespace liquid
