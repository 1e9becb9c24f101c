// Reads a range of a file of any of TensorFlow's file systems, with one request.
//
// Python's way takes two, since its seek reads a byte, and the C API has none. So this calls
// exported C++ functions by name, and gives up if they are missing or do not behave as expected.
#include <dlfcn.h>

#include <cstring>
#include <string>

#include "custom_ops/engine/engine.h"
#include "tensorflow/c/tf_tstring.h"

namespace {

// absl::Status, which is returned through memory since it has a destructor. Success is 0 or 1,
// depending on the version. A failure's message is leaked.
struct Status {
  ~Status() {}
  bool ok() const { return rep <= 1; }

  uintptr_t rep;
};

// tsl::io::RandomAccessInputStream, with room to spare.
struct Stream {
  void *table, *file;
  int64_t position, rest[8];
};

template <class Function>
Function* Find(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

}  // namespace

// Returns whether it has read all `size` bytes. If not, the caller asks Python, to learn why.
extern "C" LIQUID_EXPORT bool liquid_read_range(const char* path, int64_t offset, int64_t size,
                                                char* out) {
  static const auto default_env = Find<void*()>("_ZN3tsl3Env7DefaultEv");
  static const auto open_file = Find<Status(void*, const std::string&, void**)>(
      "_ZN3tsl3Env19NewRandomAccessFileERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEPSt10"
      "unique_ptrINS_16RandomAccessFileESt14default_deleteISA_EE");
  static const auto construct = Find<void(Stream*, void*, bool)>(
      "_ZN3tsl2io23RandomAccessInputStreamC1EPNS_16RandomAccessFileEb");
  static const auto tell = Find<int64_t(Stream*)>("_ZNK3tsl2io23RandomAccessInputStream4TellEv");
  static const auto read = Find<Status(Stream*, int64_t, TF_TString*)>(
      "_ZN3tsl2io23RandomAccessInputStream10ReadNBytesElPNS_7tstringE");
  static const auto destroy = Find<void(Stream*)>("_ZN3tsl2io23RandomAccessInputStreamD1Ev");
  if (!default_env || !open_file || !construct || !tell || !read || !destroy) return false;

  void* file = nullptr;
  if (!open_file(default_env(), path, &file).ok()) return false;
  Stream stream{};
  construct(&stream, file, true);
  const int64_t before = stream.position;
  stream.position = offset;
  TF_TString bytes;
  TF_TString_Init(&bytes);
  const bool done = before == 0 && tell(&stream) == offset && read(&stream, size, &bytes).ok() &&
                    TF_TString_GetSize(&bytes) == size_t(size);
  if (done) std::memcpy(out, TF_TString_GetDataPointer(&bytes), size);
  TF_TString_Dealloc(&bytes);
  stream.position = before;
  destroy(&stream);
  return done;
}
