// Reads the named fields that liquid_tf/base/native.py writes: for each, its name, a zero byte,
// the size of its value as eight bytes, and the value. A name may come many times, as a list.
#pragma once

#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "custom_ops/base/error.h"

namespace liquid {

// It points into bytes that it does not own.
class Fields {
 public:
  explicit Fields(std::string_view bytes) {
    while (!bytes.empty()) {
      const size_t name_size = bytes.find('\0');
      uint64_t size;
      Require(name_size < bytes.size() && bytes.size() - name_size > sizeof size, kCutOff);
      std::memcpy(&size, &bytes[name_size + 1], sizeof size);
      const std::string_view rest = bytes.substr(name_size + 1 + sizeof size);
      Require(size <= rest.size(), kCutOff);
      fields_.emplace_back(bytes.substr(0, name_size), rest.substr(0, size));
      bytes = rest.substr(size);
    }
  }

  // A field that is absent is empty, or 0.
  std::string_view Bytes(std::string_view name) const {
    for (const auto& [own, value] : fields_) {
      if (own == name) return value;
    }
    return {};
  }
  int64_t Integer(std::string_view name) const { return Number<int64_t>(name); }
  double Real(std::string_view name) const { return Number<double>(name); }
  Fields Group(std::string_view name) const { return Fields(Bytes(name)); }

  template <class Enum>
  Enum Choice(std::string_view name, Enum last) const {
    Require(uint64_t(Integer(name)) <= uint64_t(last), "The request's ", name, " is unknown.");
    return Enum(Integer(name));
  }

  template <class T>
  std::vector<T> Array(std::string_view name) const {
    const std::string_view bytes = Bytes(name);
    std::vector<T> values(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }

  std::vector<Fields> List(std::string_view name) const {
    std::vector<Fields> list;
    for (const auto& [own, value] : fields_) {
      if (own == name) list.emplace_back(value);
    }
    return list;
  }

 private:
  static constexpr char kCutOff[] = "The request is cut off.";

  template <class T>
  T Number(std::string_view name) const {
    T value = 0;
    Bytes(name).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::vector<std::pair<std::string_view, std::string_view>> fields_;
};

}  // namespace liquid
