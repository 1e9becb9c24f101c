// Takes the bytes that a batch's windows need, wherever they come from, and verifies them.
#pragma once

#include "custom_ops/codec/container.h"
#include "custom_ops/geometry/crop.h"
#include "custom_ops/ops/kernel.h"
#include "custom_ops/ops/pool.h"

namespace liquid {

// One part (the image, say) of each example of a batch.
class Payloads {
 public:
  struct Entry {
    int64_t example;
    size_t size;
    bool encoded;  // By our codec. Anything else is taken whole.
    Size image;    // What an encoded payload's header must say.
  };

  virtual ~Payloads() = default;

  virtual Entry entry(int64_t i) const = 0;
  // Returns false if the bytes are not all there.
  virtual bool Read(int64_t i, size_t offset, size_t size, uint8_t* out) const = 0;
  // Whether these bytes, the header of an encoded payload or all of another, are the expected ones.
  virtual bool Matches(int64_t i, const uint8_t* bytes, size_t size) const = 0;
  // The message for a damaged payload.
  virtual std::string Blame(int64_t i, Status status) const = 0;
};

// Gathers in two rounds, since an encoded payload's header says how much room its bands need:
// Measure for every example, Allocate, and then Read for every example. Within a round, examples
// may be on different threads.
class Gathering {
 public:
  static constexpr int kOutputs = 4;

  // Without `tolerate`, damage throws a DataLoss error.
  Gathering(const Payloads& payloads, int64_t count, bool tolerate);
  Gathering(const Gathering&) = delete;
  ~Gathering();

  // With `defer`, an encoded payload's bands take no room, and are left for ReadDeferred.
  void Measure(int64_t i, const Window& window, bool defer = false);
  void Allocate();
  void Read(int64_t i);

  // Hands these over, uncopied, as the outputs `first`, `first + stride` and so on:
  //   excerpts: of all encoded payloads, one after the other
  //   slots:    where each lies in them, or kSource for a payload that is taken whole
  //   whole:    the payloads that are taken whole, and otherwise ""
  //   damage:   a message for each damaged payload, whose other outputs are then of no use
  // If reads were deferred, the excerpts keep `owner` alive, which must keep this alive.
  void Deliver(const Call& call, int first, int stride, std::shared_ptr<void> owner = nullptr);

  // The one that delivered a kUnread slot with this offset.
  static std::shared_ptr<Gathering> Lent(int64_t offset);
  // Reads and verifies such a slot's excerpt. A decoder that takes one at a time into the same
  // memory finds it in the CPU's cache, which a whole batch does not fit.
  void ReadDeferred(int64_t i, size_t size, uint8_t* out);

 private:
  struct Example;

  Status ReadHeader(int64_t i);
  void ReadExcerpt(int64_t i, uint8_t* out);
  void Check(int64_t i, Status status);

  const Payloads& payloads_;
  const bool tolerate_;
  std::vector<Example> examples_;
  std::unique_ptr<PooledBuffer> excerpts_;
  int64_t excerpts_size_ = 0;
  int64_t loan_ = 0;  // For Lent, or 0 if no read is deferred.
};

}  // namespace liquid
