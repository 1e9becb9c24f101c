#include "custom_ops/engine/example.h"

#include <algorithm>

#include "custom_ops/codec/crc32c.h"
#include "custom_ops/engine/record.h"
#include "custom_ops/engine/unconverted.h"

namespace liquid {
namespace {

// Bytes that arrive in about the time that a further request takes. Ranges that are closer than
// this are read as one. A network disk limits requests a second as well as bytes.
size_t RequestBytes(const Storage& storage) {
  constexpr size_t kRemote = 512 << 10, kDisk = 64 << 10, kPageCache = 8 << 10;
  return storage.remote() ? kRemote : storage.instant() ? kPageCache : kDisk;
}

const uint8_t* BytesOf(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

bool HasPossibleFacts(const Example& example) {
  const Shape shape{example.size.height, example.size.width, 1, 1};
  return shape.well_formed() && shape.within_limits() && example.orientation - 1 < 8;
}

// The parts follow each other inside the shard, or no size that the row gives can be trusted.
bool FitsShard(Row row, int columns, uint64_t shard_size) {
  uint64_t end = row.record_begin();
  for (int column = 0; column < columns && end <= shard_size; ++column) {
    if (row.begin(column) < end) return false;
    end = row.end(column);
  }
  return end <= shard_size;
}

// Returns false if the bytes are not all there.
bool ReadStored(Dataset& dataset, Row row, int column, size_t offset, size_t size, uint8_t* out) {
  return dataset.storage.Read(row.head().shard, row.begin(column) + offset, size, out) == size;
}

// Cached bytes are far from the core, and a decoder would wait for each chunk's first lines.
void Prefetch(const Excerpt& excerpt) {
  constexpr size_t kLineBytes = 64, kMostBytes = 256 << 10;
  if (excerpt.gathered_size() > kMostBytes) return;
  for (Run run = excerpt.first_run(); run.row < excerpt.chunks.bottom(); run = excerpt.after(run)) {
    for (size_t at = 0; at < run.size; at += kLineBytes) __builtin_prefetch(run.data + at, 0, 2);
  }
}

// More stored bytes than this would not stay in a core's cache, beside their pixels.
constexpr size_t kLargeBytes = 256 << 10;

// Fetches one part of one example.
class Fetcher {
 public:
  Fetcher(Dataset& dataset, Example& example, size_t part, const Allocate& allocate,
          const Allocate& for_gpu)
      : dataset_(dataset),
        example_(example),
        part_(dataset.request.parts[part]),
        payload_(example.payloads[part]),
        allocate_(allocate),
        for_gpu_(for_gpu),
        // A TFRecord's own checksum covers what the caller hands over.
        indexed_(dataset.stored && !payload_.held.repacked),
        span_(indexed_ ? example.row.span(part_.column.number)
                       : Row::Span{0, uint32_t(payload_.held.size), 0}) {}

  Status Whole() {
    const uint8_t* bytes = AllBytes(false);
    if (bytes == nullptr) return Status::kCutOff;
    payload_.bytes = {reinterpret_cast<const char*>(bytes), span_.size};
    const bool sound =
        !indexed_ || payload_.held.verified || Crc32c(bytes, span_.size) == span_.checksum;
    return sound ? Status::kOk : Status::kBadChecksum;
  }

  Status UnderWindow(bool may_leave_chunks) {
    const Window window = example_.WindowOf(part_);
    const Shape own = example_.ShapeOf(part_), image{own.height, own.width, 1, 1};
    if (!image.within_limits()) return Status::kTooLarge;
    const bool whole = window.height == image.height && window.width == image.width;
    const size_t header_bytes = MostHeaderBytes(image);
    const size_t request = RequestBytes(dataset_.storage);
    Header header;
    const bool read_whole = whole && !(may_leave_chunks && span_.size > kLargeBytes);
    if (payload_.held.data || read_whole || span_.size <= header_bytes + request) {
      const uint8_t* bytes = AllBytes(whole);
      if (bytes == nullptr) return Status::kCutOff;
      const Status status = Parse(bytes, span_.size, image, &header);
      if (status != Status::kOk) return status;
      payload_.excerpt = Excerpt::OfImage(header, window);
      payload_.excerpt.verified = payload_.held.verified;
      if (payload_.held.verified) Prefetch(payload_.excerpt);
      return Status::kOk;
    }
    thread_local Workspace header_room;
    uint8_t* const bytes = header_room.AtLeast(header_bytes);
    if (!Read(0, header_bytes, bytes)) return Status::kCutOff;
    const Status status = Parse(bytes, header_bytes, image, &header);
    if (status != Status::kOk) return status;
    return ReadChunks(header, window, request, may_leave_chunks) ? Status::kOk : Status::kCutOff;
  }

 private:
  bool Read(size_t offset, size_t size, uint8_t* out) {
    return ReadStored(dataset_, example_.row, part_.column.number, offset, size, out);
  }

  uint8_t* Room(size_t size, bool gathered) {
    uint8_t* const pinned = gathered && for_gpu_ ? for_gpu_(size) : nullptr;
    return pinned ? pinned : allocate_(size);
  }

  // Null if they are not all there.
  const uint8_t* AllBytes(bool gathered) {
    const Held& held = payload_.held;
    if (held.data) return held.size == span_.size ? held.data.get() : nullptr;
    uint8_t* const room = Room(span_.size, gathered);
    return Read(0, span_.size, room) ? room : nullptr;
  }

  // Takes a read for each run, or one for all if the gaps between them cost less.
  bool ReadChunks(Header header, const Window& window, size_t request_bytes, bool may_leave) {
    const Window chunks = header.grid.Under(window);
    const size_t needed = header.BytesOf(chunks), extent = header.ExtentOf(chunks);
    const bool merged = extent - needed <= (chunks.height - 1) * request_bytes;
    const size_t size = merged ? extent : needed;
    const bool left = payload_.has_only_header =
        may_leave && header.format != Format::kDct && (!merged || size > kLargeBytes);
    uint8_t* const room = Room(header.size + (left ? 0 : size), size == needed);
    uint8_t* const data = std::copy_n(header.bytes, header.size, room);
    header.bytes = room;
    const Excerpt& excerpt = payload_.excerpt = Excerpt::At(header, window, data, merged);
    if (left) return true;
    if (merged) return Read(excerpt.first_run().begin, extent, data);
    for (Run run = excerpt.first_run(); run.row < chunks.bottom(); run = excerpt.after(run)) {
      if (!Read(run.begin, run.size, data + (run.data - data))) return false;
    }
    return true;
  }

  // Whether a header that makes no sense is nonetheless the one that the index knows.
  bool HasIndexedChecksum(const uint8_t* bytes, size_t size, const Shape& image) const {
    if (size < kFixedHeaderBytes) return false;
    const size_t stated = bytes[4] == 1
                              ? kVersion1FixedBytes + GridOf(Format::kRaw, image).table_bytes()
                              : Get<uint32_t>(bytes + 16);
    return stated >= 4 && stated <= size && Crc32c(bytes, stated - 4) == span_.checksum;
  }

  Status Parse(const uint8_t* bytes, size_t size, const Shape& image, Header* header) const {
    if (const Status status = ParseHeader(bytes, size, header); status != Status::kOk) {
      return indexed_ && !HasIndexedChecksum(bytes, size, image) ? Status::kBadChecksum : status;
    }
    if (indexed_ && header->checksum() != span_.checksum) return Status::kBadChecksum;
    if (header->shape.height != image.height || header->shape.width != image.width) {
      return Status::kMalformed;
    }
    return header->image_size() == span_.size ? Status::kOk : Status::kCutOff;
  }

  Dataset& dataset_;
  const Example& example_;
  const Part& part_;
  Payload& payload_;
  const Allocate &allocate_, &for_gpu_;
  const bool indexed_;  // The index's checksum stands for its bytes.
  const Row::Span span_;
};

void FetchPart(Dataset& dataset, Example& example, size_t part, const Allocate& allocate,
               const Allocate& for_gpu, bool may_leave_chunks) {
  Fetcher fetcher(dataset, example, part, allocate, for_gpu);
  const Status status = example.is_encoded(part, dataset.request)
                            ? fetcher.UnderWindow(may_leave_chunks)
                            : fetcher.Whole();
  if (status != Status::kOk) throw Damaged(dataset, example, status);
  example.payloads[part].fetched = true;
}

void HoldConverted(const Request& request, Example& example) {
  const std::shared_ptr<const uint8_t>& record = example.converted.data;
  example.repack = false;
  for (size_t i = 0; i < request.parts.size(); ++i) {
    const Row::Span span = example.row.span(request.parts[i].column.number);
    example.payloads[i].held = {{record, record.get() + span.offset}, span.size, true};
  }
}

bool FindCached(Dataset& dataset, Example& example) {
  const std::vector<Part>& parts = dataset.request.parts;
  for (size_t i = 0; i < parts.size(); ++i) {
    std::optional<Held> held = dataset.cache.Find(example.number, example.row, parts[i].column);
    if (!held) {
      while (i-- > 0) example.payloads[i].held = {};
      return false;
    }
    example.payloads[i].held = std::move(*held);
  }
  return true;
}

}  // namespace

bool Example::is_encoded(size_t part, const Request& request) const {
  const Column column = request.parts[part].column;
  return column.pixels &&
         (column.number != kImageColumn || !is_source || payloads[part].held.repacked);
}

Placement Example::PlacementOf(const Part& part, size_t view) const {
  const Placement& placement = placements[part.geometry + view];
  Require(std::max(placement.down().out, placement.across().out) <= INT32_MAX / part.scale,
          "CenterCrop's resize makes a part too large. Pass a smaller one.");
  return placement.Times(part.scale);
}

Window Example::WindowOf(const Part& part) const {
  uint32_t top = UINT32_MAX, left = UINT32_MAX, bottom = 0, right = 0;
  for (size_t view = 0; view < part.views; ++view) {
    const Window& from = placements[part.geometry + view].from;
    top = std::min(top, from.top), bottom = std::max(bottom, from.bottom());
    left = std::min(left, from.left), right = std::max(right, from.right());
  }
  return Window{top, left, bottom - top, right - left}.Times(part.scale);
}

void LookUp(Dataset& dataset, int64_t index, uint8_t* row, Example* example) {
  example->index = index;
  example->number = dataset.catalog.NumberAt(index);
  const bool unconverted = dataset.catalog.OriginOf(example->number).unconverted;
  example->converted = unconverted ? ConvertedRecord(dataset, example->number) : Held();
  example->row =
      unconverted ? Row(example->converted.data.get()) : dataset.catalog.Read(index, row);
  const Row::Head head = example->row.head();
  example->size = head.image;
  example->label = unconverted ? dataset.catalog.LabelAt(index, head.label) : head.label;
  example->orientation = head.orientation;
  example->is_source = example->row.is_source(kImageColumn);
  if (unconverted) return;
  if (head.shard >= dataset.storage.shards() || !HasPossibleFacts(*example) ||
      !FitsShard(example->row, dataset.catalog.columns(), dataset.storage.size(head.shard))) {
    throw dataset.catalog.MalformedRow(example->number, "describes no record of its shards");
  }
}

void ParseRecord(const Request& request, std::string_view record, Example* example) {
  const auto find = [&](std::string_view key, auto list) {
    const Feature feature = FindFeature(record, key);
    Require((feature.*list).size() == 1, "A record has no feature \"", key,
            "\". Pass the records of the dataset that was named, as they are stored.");
    return (feature.*list)[0];
  };
  const auto integer = [&](std::string_view key) { return find(key, &Feature::integers); };
  example->record = record;
  example->index = example->number = integer("number");
  example->size = {uint32_t(integer("image/height")), uint32_t(integer("image/width"))};
  example->label = integer("label");
  example->orientation = integer("image/orientation");
  example->is_source = find("image/format", &Feature::strings) == "source";
  Require(HasPossibleFacts(*example), "The record of example ", example->number,
          " has an impossible size or orientation.");
  for (size_t i = 0; i < request.parts.size(); ++i) {
    const Part& part = request.parts[i];
    const std::string_view bytes = part.listed ? record : find(part.key, &Feature::strings);
    example->payloads[i].held = {{std::shared_ptr<void>(), BytesOf(bytes)}, bytes.size()};
  }
}

size_t NeededBytes(const Request& request, const Example& example) {
  if (example.converted.data) return example.converted.size;
  size_t bytes = 0;
  for (const Part& part : request.parts) {
    const size_t size = example.row.span(part.column.number).size;
    if (!part.column.pixels || example.row.is_source(part.column.number)) {
      bytes += size;
      continue;
    }
    const Window window = example.WindowOf(part);
    bytes += size * (window.end_band() - window.first_band()) / example.ShapeOf(part).bands();
  }
  return bytes;
}

void Locate(Dataset& dataset, Example& example) {
  if (example.converted.data) return HoldConverted(dataset.request, example);
  const std::vector<Part>& parts = dataset.request.parts;
  const Row row = example.row;
  const int first = parts.front().column.number, last = parts.back().column.number;
  const bool cached = FindCached(dataset, example), admitted = dataset.cache.Admits(row, last);
  (cached ? dataset.cache_hits : dataset.cache_misses) += 1;
  example.repack =
      admitted && example.is_source && !dataset.waits_for_storage && dataset.cache.repacks();
  if (cached) example.range = nullptr;
  if (cached || example.range) return;
  const size_t size = row.end(last) - row.begin(first);
  const Storage& storage = dataset.storage;
  if (admitted ||
      (storage.remote() && size <= NeededBytes(dataset.request, example) + RequestBytes(storage))) {
    example.range = std::make_shared<Range>(row.head().shard, row.begin(first), size);
  }
}

void Hold(Dataset& dataset, Example& example, Range& range) {
  const std::vector<Part>& parts = dataset.request.parts;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Column column = parts[i].column;
    Held& held = example.payloads[i].held = range.Slice(example.row, column.number);
    const bool superseded = example.repack && column.number == kImageColumn;
    if (!superseded) dataset.cache.Keep(example.number, example.row, column, &held);
  }
}

void Fetch(Dataset& dataset, Example& example, size_t part, const Allocate& allocate,
           const Allocate& for_gpu) {
  FetchPart(dataset, example, part, allocate, for_gpu, false);
}

void FetchHeader(Dataset& dataset, Example& example, size_t part, const Allocate& allocate) {
  FetchPart(dataset, example, part, allocate, nullptr, true);
}

ReadBytes ChunkReader(Dataset& dataset, const Example& example, size_t part) {
  if (!example.payloads[part].has_only_header) return nullptr;
  const int column = dataset.request.parts[part].column.number;
  return [&dataset, &example, column](size_t offset, size_t size, uint8_t* out) {
    return ReadStored(dataset, example.row, column, offset, size, out);
  };
}

void Verify(Dataset& dataset, Example& example, size_t part) {
  if (!example.is_encoded(part, dataset.request)) return;
  const Status status = example.payloads[part].excerpt.Verify();
  if (status != Status::kOk) throw Damaged(dataset, example, status);
}

std::string NameOf(Dataset& dataset, const Example& example) {
  if (!dataset.stored) {
    const Feature name = FindFeature(example.record, "name");
    return Text("Example ", example.number, " (", name.strings.empty() ? "" : name.strings[0], ")");
  }
  const Row row = example.row;
  const Row::Span span = row.span(kNameColumn);
  if (const uint8_t* const record = example.converted.data.get()) {
    return Text(dataset.catalog.OriginOf(example.number).index.path(), ": ",
                std::string(record + span.offset, record + span.offset + span.size));
  }
  std::string name(span.size, '\0');
  auto* bytes = reinterpret_cast<uint8_t*>(name.data());
  if (!ReadStored(dataset, row, kNameColumn, 0, span.size, bytes) ||
      Crc32c(bytes, span.size) != span.checksum) {
    name = "its name is lost";
  }
  return Text(dataset.storage.path(row.head().shard), ": record ", row.head().record, " (", name,
              ")");
}

Error Damaged(Dataset& dataset, const Example& example, Status status) {
  std::string message = Text(NameOf(dataset, example), " ", Describe(status), ".");
  if (dataset.stored && !example.converted.data && !dataset.request.skips_damage) {
    const std::string& shard = dataset.storage.path(example.row.head().shard);
    message += Text("\nRun `liquid-tf verify ", shard.substr(0, shard.rfind('/')),
                    "` to list all damage, or pass options=Options(on_error=\"skip\").");
  }
  return {Code::kDataLoss, message};
}

Error Malformed(Dataset& dataset, const Example& example, const std::string& reason) {
  return {Code::kDataLoss,
          Text(NameOf(dataset, example), " is malformed, though its checksums hold",
               reason.empty() ? "" : ": ", reason, ".")};
}

}  // namespace liquid
