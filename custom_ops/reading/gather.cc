#include "custom_ops/reading/gather.h"

#include <atomic>
#include <map>
#include <mutex>

#include "custom_ops/ops/pixels.h"

namespace liquid {
namespace {

struct Loans {
  std::atomic<int64_t> last = 0;
  std::mutex mutex;
  std::map<int64_t, std::weak_ptr<Gathering>> open;
};

// Never destroyed: tensors can outlive static objects.
Loans& loans = *new Loans;

}  // namespace

struct Gathering::Example {
  Example() { TF_TString_Init(&whole); }
  Example(const Example&) = delete;
  ~Example() { TF_TString_Dealloc(&whole); }

  Slot slot{};  // Its size is 0 unless it is an excerpt with a sound header.
  Window window{};
  std::vector<uint8_t> header_bytes;
  Header header{};
  TF_TString whole;
  std::string damage;
};

Gathering::Gathering(const Payloads& payloads, int64_t count, bool tolerate)
    : payloads_(payloads), tolerate_(tolerate), examples_(count) {}

Gathering::~Gathering() {
  const std::lock_guard lock(loans.mutex);
  loans.open.erase(loan_);
}

void Gathering::Check(int64_t i, Status status) {
  if (status == Status::kOk) return;
  if (!tolerate_) throw Error{TF_DATA_LOSS, payloads_.Blame(i, status)};
  examples_[i].damage = payloads_.Blame(i, status);
}

Status Gathering::ReadHeader(int64_t i) {
  const Payloads::Entry entry = payloads_.entry(i);
  Example& example = examples_[i];
  Header& header = example.header;
  Require(example.window.fits(entry.image.height, entry.image.width),
          "A placement is outside its image.");
  const size_t size = CheckedShape(entry.image.height, entry.image.width, 1, 1).header_bytes();
  example.header_bytes.resize(size);
  uint8_t* bytes = example.header_bytes.data();
  if (entry.size < size || !payloads_.Read(i, 0, size, bytes)) return Status::kCutOff;
  if (!payloads_.Matches(i, bytes, size - 4)) return Status::kBadChecksum;
  if (const Status status = ParseHeader(bytes, size, &header); status != Status::kOk) return status;
  if (header.shape.height != entry.image.height || header.shape.width != entry.image.width) {
    return Status::kMalformed;
  }
  if (header.band_begin(header.shape.bands()) != entry.size) return Status::kCutOff;
  example.slot.size = size + header.band_bytes(example.window);
  return Status::kOk;
}

void Gathering::Measure(int64_t i, const Window& window, bool defer) {
  const Payloads::Entry entry = payloads_.entry(i);
  Example& example = examples_[i];
  // Damage that is found after the delivery could not be reported beside the data.
  const Slot::Kind encoded = defer && !tolerate_ ? Slot::kUnread : Slot::kExcerpt;
  example.slot = {entry.encoded ? encoded : Slot::kSource, 0, 0, entry.example};
  example.window = window;
  if (entry.encoded) return Check(i, ReadHeader(i));
  auto* out =
      reinterpret_cast<uint8_t*>(TF_TString_ResizeUninitialized(&example.whole, entry.size));
  if (!payloads_.Read(i, 0, entry.size, out)) return Check(i, Status::kCutOff);
  if (!payloads_.Matches(i, out, entry.size)) Check(i, Status::kBadChecksum);
}

void Gathering::Allocate() {
  for (Example& example : examples_) {
    if (example.slot.kind == Slot::kUnread) {
      example.slot.offset = loan_ = loan_ != 0 ? loan_ : ++loans.last;
    } else {
      example.slot.offset = excerpts_size_;
      excerpts_size_ += example.slot.size;
    }
  }
  excerpts_ = std::make_unique<PooledBuffer>(excerpts_size_);
}

void Gathering::Read(int64_t i) {
  const Slot& slot = examples_[i].slot;
  if (slot.kind != Slot::kExcerpt || slot.size == 0) return;
  ReadExcerpt(i, static_cast<uint8_t*>(excerpts_->data()) + slot.offset);
}

std::shared_ptr<Gathering> Gathering::Lent(int64_t offset) {
  const std::lock_guard lock(loans.mutex);
  const auto found = loans.open.find(offset);
  std::shared_ptr<Gathering> lent = found == loans.open.end() ? nullptr : found->second.lock();
  Require(lent != nullptr, "An unread slot has outlived its excerpts.");
  return lent;
}

void Gathering::ReadDeferred(int64_t i, size_t size, uint8_t* out) {
  Require(size_t(i) < examples_.size() && examples_[i].slot.kind == Slot::kUnread &&
              size_t(examples_[i].slot.size) == size,
          "An unread slot is not as it was delivered.");
  ReadExcerpt(i, out);
}

void Gathering::ReadExcerpt(int64_t i, uint8_t* out) {
  const Example& example = examples_[i];
  uint8_t* bands = std::copy(example.header_bytes.begin(), example.header_bytes.end(), out);
  const Excerpt excerpt{example.header, example.window, bands};
  const bool read = payloads_.Read(i, example.header.band_begin(example.window.first_band()),
                                   example.header.band_bytes(example.window), bands);
  Check(i, read ? excerpt.Verify() : Status::kCutOff);
}

void Gathering::Deliver(const Call& call, int first, int stride, std::shared_ptr<void> owner) {
  const int64_t count = examples_.size();
  if (loan_ != 0) {
    const std::lock_guard lock(loans.mutex);
    loans.open[loan_] = std::shared_ptr<Gathering>(owner, this);
    excerpts_->companion = std::move(owner);
  }
  call.Output(first, {excerpts_size_}, std::move(excerpts_));
  const Tensor slots = call.Output(first + stride, {count, 4});
  const Tensor whole = call.Output(first + 2 * stride, {count});
  const Tensor damage = call.Output(first + 3 * stride, {count});
  for (int64_t i = 0; i < count; ++i) {
    slots.data<Slot>()[i] = examples_[i].slot;
    std::swap(whole.data<TF_TString>()[i], examples_[i].whole);
    damage.Assign(i, examples_[i].damage);
  }
}

}  // namespace liquid
