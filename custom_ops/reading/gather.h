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

  void Measure(int64_t i, const Window& window);
  void Allocate();
  void Read(int64_t i);

  // Hands these over, uncopied, as the outputs `first`, `first + stride` and so on:
  //   excerpts: of all encoded payloads, one after the other
  //   slots:    where each lies in them, or kSource for a payload that is taken whole
  //   whole:    the payloads that are taken whole, and otherwise ""
  //   damage:   a message for each damaged payload, whose other outputs are then of no use
  void Deliver(const Call& call, int first, int stride);

 private:
  struct Example;

  Status ReadHeader(int64_t i);
  void Check(int64_t i, Status status);

  const Payloads& payloads_;
  const bool tolerate_;
  std::vector<Example> examples_;
  std::unique_ptr<PooledBuffer> excerpts_;
  int64_t excerpts_size_ = 0;
};

}  // namespace liquid
