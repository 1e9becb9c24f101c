// The fetch stage, wherever the bytes come from: takes what a batch's windows need, and verifies
// it.
#pragma once

#include "custom_ops/codec/container.h"
#include "custom_ops/geometry/crop.h"
#include "custom_ops/ops/kernel.h"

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

// Writes these four outputs:
//   excerpts: of all encoded payloads, one after the other
//   slots:    where each lies in them, or kSource for a payload that is taken whole
//   whole:    the payloads that are taken whole, and otherwise ""
//   damage:   with `tolerate`, a message for each damaged payload, whose other outputs are then of
//             no use. Without it, damage is a DataLoss error.
void Gather(const Call& call, const Payloads& payloads, const Tensor& placements, bool tolerate);

inline const Specs kGatherOutputs = {"excerpts: uint8", "slots: int64", "whole: string",
                                     "damage: string"};
void InferGatherShapes(TF_ShapeInferenceContext* context, TF_Status* status);

}  // namespace liquid
