#include "custom_ops/engine/unconverted.h"

#include <strings.h>
#include <sys/stat.h>

#include "custom_ops/base/trace.h"
#include "custom_ops/codec/crc32c.h"
#include "custom_ops/engine/pixels.h"
#include "custom_ops/io/converter.h"
#include "custom_ops/source/plain.h"

namespace liquid {
namespace {

// Larger files are left to the host, whose own time is nothing beside decoding them. It also has a
// faster way to inflate a PNG.
constexpr off_t kMostPlainBytes = 64 << 20, kMostPlainPngBytes = 256 << 10;

// Empty if it cannot be read, or is too large.
std::string_view ReadWhole(const std::string& path, Workspace* room) {
  struct stat status{};
  const bool is_png = path.size() > 4 && strcasecmp(&path[path.size() - 4], ".png") == 0;
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_size > (is_png ? kMostPlainPngBytes : kMostPlainBytes)) {
    return {};
  }
  uint8_t* const bytes = room->AtLeast(status.st_size);
  try {
    return {reinterpret_cast<char*>(bytes), Files({path}).Read(0, 0, status.st_size, bytes)};
  } catch (const Error&) {
    return {};
  }
}

Conversion RecordOf(const PlainImage& image, std::string_view name, int32_t label, int columns) {
  const uint32_t name_at = Row::Bytes(columns), image_at = name_at + name.size();
  const auto& [encoded, size] = image.encoded;
  Header header;
  Require(ParseImage(encoded.get(), size, &header) == Status::kOk, "An encoder has failed.");
  Conversion made{NewBuffer(image_at + size), image_at + size, 0, {}};
  uint8_t* const row = made.record.get();
  std::memset(row, 0, name_at);
  const Size upright{image.shape.height, image.shape.width};
  Put(Row::Head{0, 0, 0, 0, upright, label, 1, uint32_t(image.format), 1}, row);
  uint8_t* const spans = row + sizeof(Row::Head);
  Put(Row::Span{name_at, uint32_t(name.size()), 0}, spans + kNameColumn * sizeof(Row::Span));
  Put(Row::Span{image_at, uint32_t(size), header.checksum()},
      spans + kImageColumn * sizeof(Row::Span));
  std::copy_n(encoded.get(), size, std::copy(name.begin(), name.end(), row + name_at));
  return made;
}

// Does without the host, whose interpreter runs one thread at a time, and is busy with training.
std::optional<Conversion> ConvertPlainFile(Dataset& dataset, int64_t number) {
  const Catalog::Origin& origin = dataset.catalog.OriginOf(number);
  const PlainFiles& files = origin.plain_files;
  const std::string_view name = files.NameOf(number - origin.first_number);
  if (name.empty()) return {};
  thread_local Workspace room;
  const std::string_view file = ReadWhole(std::string(files.folder).append(name), &room);
  const std::optional<PlainImage> image =
      EncodePlainFile(file, files.channels, ThreadPlacer().scratch());
  room.Trim();
  if (!image) return {};
  const bool has_other_size =
      image->shape.height != files.size.height || image->shape.width != files.size.width;
  if (files.size.height > 0 && has_other_size) return {};
  const int32_t label = files.labels.at(number - origin.first_number);
  Conversion made = RecordOf(*image, name, label, dataset.catalog.columns());
  made.read_bytes = file.size();
  return made;
}

}  // namespace

bool NeedsConverting(Dataset& dataset, int64_t number) {
  return dataset.catalog.OriginOf(number).unconverted && !dataset.cache.FindConverted(number);
}

Held ConvertedRecord(Dataset& dataset, int64_t number) {
  const std::optional<Held> kept = dataset.cache.FindConverted(number);
  (kept ? dataset.cache_hits : dataset.cache_misses) += 1;
  if (kept) return *kept;
  const TraceSpan span("liquid convert");
  std::optional<Conversion> made = ConvertPlainFile(dataset, number);
  if (!made) made = Convert(dataset.id, number);
  dataset.storage.CountRead(made->read_bytes);
  if (!dataset.cache.KeepConverted(number, made->record.get(), made->size) &&
      !dataset.said_that_cache_is_full.exchange(true)) {
    std::fprintf(stderr,
                 "liquid_tf decodes some files of %s again in every epoch, since its cache is full "
                 "at %.0f MB. Run `liquid-tf convert` and load the result, or pass a larger "
                 "Options(cache_bytes=).\n",
                 Printable(dataset.catalog.OriginOf(number).index.path()).c_str(),
                 dataset.cache.bytes() / 1e6);
  }
  return {made->record, made->size, true};
}

}  // namespace liquid
