// One example of a batch: where it lies, and its bytes, verified.
#pragma once

#include <functional>

#include "custom_ops/codec/container.h"
#include "custom_ops/engine/dataset.h"
#include "custom_ops/geometry/place.h"
#include "custom_ops/io/range.h"

namespace liquid {

// One part of an example.
struct Payload {
  Held held;  // All its bytes, if they are in memory anyway.
  bool fetched = false;
  // Once it is fetched, an image in our formats has `excerpt`, and anything else `bytes`.
  Excerpt excerpt;
  std::string_view bytes;
  bool has_only_header = false;  // Of the excerpt. See FetchHeader.
  Buffer buffer;                 // Holds those if they were read ahead.
};

struct Example {
  // Its bytes are in one of our formats.
  bool is_encoded(size_t part, const Request& request) const;
  // These three are in the part's own pixels.
  Shape ShapeOf(const Part& part) const {
    return {part.scale * size.height, part.scale * size.width, part.channels, part.depth};
  }
  Placement PlacementOf(const Part& part, size_t view) const;
  // The smallest window that holds all views of a part. It is what is read and decoded.
  Window WindowOf(const Part& part) const;

  Draw draw;
  int64_t index, number;  // See Catalog.
  Size size;              // Upright.
  int32_t label;
  uint32_t orientation;
  bool is_source;
  Row row;                       // If it is stored.
  std::string_view record;       // Otherwise.
  std::shared_ptr<Range> range;  // If it is read with one request, alone or in a block.
  bool repack = false;           // The cache wants its `source` image in a faster format.
  Held converted;                // If it is from a folder: its row and then its parts.
  Placement* placements;         // One for each geometry.
  Payload* payloads;             // One for each part.
};

// These two fill in the facts of an example. `row` has room for a row of the index.
void LookUp(Dataset& dataset, int64_t index, uint8_t* row, Example* example);
void ParseRecord(const Request& request, std::string_view record, Example* example);

// About how many bytes fetching it takes.
size_t NeededBytes(const Request& request, const Example& example);

// Looks in the cache, and otherwise decides whether it is read with one request. If so, it has a
// `range`, and Hold must follow once that has been read.
void Locate(Dataset& dataset, Example& example);
void Hold(Dataset& dataset, Example& example, Range& range);

// Gives room for that many bytes.
using Allocate = std::function<uint8_t*(size_t)>;

// Reads what the window needs of a part, unless it is held. Damage throws a kDataLoss error. The
// chunks of an excerpt are left to their decoder to verify, or to Verify.
//
// If what it reads has the form that Excerpt::Gather gives, it asks `for_gpu` for room first, which
// may give null.
void Fetch(Dataset& dataset, Example& example, size_t part, const Allocate& allocate,
           const Allocate& for_gpu = nullptr);
// For a thread that decodes the part next, on the CPU. It leaves the chunks of a large excerpt
// unread, and then ChunkReader reads them. Otherwise that is null.
void FetchHeader(Dataset& dataset, Example& example, size_t part, const Allocate& allocate);
ReadBytes ChunkReader(Dataset& dataset, const Example& example, size_t part);
void Verify(Dataset& dataset, Example& example, size_t part);

// Its shard, its record and its name, for messages.
std::string NameOf(Dataset& dataset, const Example& example);

Error Damaged(Dataset& dataset, const Example& example, Status status);
// For bytes that pass their checksums, but make no sense.
Error Malformed(Dataset& dataset, const Example& example, const std::string& reason = "");

}  // namespace liquid
