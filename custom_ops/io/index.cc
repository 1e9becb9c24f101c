#include "custom_ops/io/index.h"

#include "custom_ops/codec/crc32c.h"

namespace liquid {
namespace {

// An index up to this size is kept in memory. With tiny images, a read for each row would cost as
// much as the rest of the work. A larger one is read a row at a time.
constexpr size_t kMostLoadedBytes = 32 << 20;

}  // namespace

Index::Index(const Fields& fields)
    : file_({std::string(fields.Bytes("path"))}),
      columns_(fields.Integer("columns")),
      salt_(fields.Integer("salt")),
      bytes_(fields.Integer("rows") * row_bytes()) {
  // The copy of a remote index is deleted with its Python object, which an iterator may outlive.
  if (fields.Integer("temporary")) file_.Read(0, 0, 0, nullptr);
}

bool Index::IsSound(int64_t example, const uint8_t* row) const {
  const size_t size = row_bytes() - 4;
  return (Crc32c(row, size) ^ uint32_t(example) ^ salt_) == Get<uint32_t>(row + size);
}

Row Index::Read(int64_t example, uint8_t* out) {
  std::call_once(load_once_, [&] {
    try {
      if (bytes_ > kMostLoadedBytes) return;
      loaded_ = NewBuffer(bytes_);
      loaded_bytes_ = file_.Read(0, 0, bytes_, loaded_.get());
    } catch (...) {  // The read of the row reports it.
    }
  });
  const size_t size = row_bytes(), at = example * size;
  if (at + size <= loaded_bytes_) {
    std::memcpy(out, loaded_.get() + at, size);
    if (IsSound(example, out)) return Row(out);
  }
  // A row that was damaged when the index was loaded may have been repaired since.
  if (file_.Read(0, at, size, out) == size && IsSound(example, out)) return Row(out);
  throw Error{Code::kDataLoss, Text(path(), ": row ", example,
                                    " is damaged, or the dataset was replaced while it was open.")};
}

}  // namespace liquid
