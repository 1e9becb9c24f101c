#include "custom_ops/ops/gather.h"

#include "custom_ops/ops/pixels.h"

namespace liquid {
namespace {

// One encoded payload. Its header is read first, because that says how much room its bands need.
class PendingExcerpt {
 public:
  Status ReadHeader(const Payloads& payloads, int64_t i, const Window& window) {
    const Payloads::Entry entry = payloads.entry(i);
    Require(window.fits(entry.image.height, entry.image.width),
            "A placement is outside its image.");
    bytes_.resize(CheckedShape(entry.image.height, entry.image.width, 1, 1).header_bytes());
    if (entry.size < bytes_.size() || !payloads.Read(i, 0, bytes_.size(), bytes_.data())) {
      return Status::kCutOff;
    }
    if (!payloads.Matches(i, bytes_.data(), bytes_.size() - 4)) return Status::kBadChecksum;
    if (const Status status = ParseHeader(bytes_.data(), bytes_.size(), &header_);
        status != Status::kOk) {
      return status;
    }
    const Shape& shape = header_.shape;
    if (shape.height != entry.image.height || shape.width != entry.image.width)
      return Status::kMalformed;
    if (header_.band_begin(shape.bands()) != entry.size) return Status::kCutOff;
    window_ = window;
    size_ = bytes_.size() + header_.band_bytes(window);
    return Status::kOk;
  }

  // 0 unless ReadHeader succeeded.
  size_t size() const { return size_; }

  Status ReadInto(const Payloads& payloads, int64_t i, uint8_t* out) const {
    uint8_t* bands = std::copy(bytes_.begin(), bytes_.end(), out);
    if (!payloads.Read(i, header_.band_begin(window_.first_band()), header_.band_bytes(window_),
                       bands)) {
      return Status::kCutOff;
    }
    return Excerpt{header_, window_, bands}.Verify();
  }

 private:
  std::vector<uint8_t> bytes_;
  Header header_;
  Window window_;
  size_t size_ = 0;
};

Status ReadWhole(const Payloads& payloads, int64_t i, size_t size, uint8_t* out) {
  if (!payloads.Read(i, 0, size, out)) return Status::kCutOff;
  return payloads.Matches(i, out, size) ? Status::kOk : Status::kBadChecksum;
}

}  // namespace

void Gather(const Call& call, const Payloads& payloads, const Tensor& placements, bool tolerate) {
  const int64_t count = placements.dim(0);
  const Tensor slot_tensor = call.Output(1, {count, 4});
  const Tensor whole = call.Output(2, {count}), damage = call.Output(3, {count});
  Slot* slots = slot_tensor.data<Slot>();
  const auto check = [&](int64_t i, Status status) {
    if (status == Status::kOk) return;
    if (!tolerate) throw Error{TF_DATA_LOSS, payloads.Blame(i, status)};
    damage.Assign(i, payloads.Blame(i, status));
  };

  std::vector<PendingExcerpt> pending(count);
  int64_t total = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Payloads::Entry entry = payloads.entry(i);
    check(i, entry.encoded
                 ? pending[i].ReadHeader(payloads, i, placements.data<Placement>()[i].from)
                 : ReadWhole(payloads, i, entry.size, whole.Resize(i, entry.size)));
    slots[i] = {entry.encoded ? Slot::kExcerpt : Slot::kSource, total, int64_t(pending[i].size()),
                entry.example};
    total += slots[i].size;
  }
  const Tensor excerpts = call.Output(0, {total});
  for (int64_t i = 0; i < count; ++i) {
    if (slots[i].size > 0)
      check(i, pending[i].ReadInto(payloads, i, excerpts.data<uint8_t>() + slots[i].offset));
  }
}

void InferGatherShapes(TF_ShapeInferenceContext* context, TF_Status* status) {
  SetShapes(context, status, {{kAny}, {kAny, 4}, {kAny}, {kAny}});
}

}  // namespace liquid
