// An encoded image above the level of tiles: its header, its chunks and their checksums.
#pragma once

#include "custom_ops/codec/bytes.h"
#include "custom_ops/codec/format.h"

namespace liquid {

enum class [[nodiscard]] Status {
  kOk,
  kNotOurs,
  kNewerVersion,
  kTooLarge,
  kCutOff,
  kBadChecksum,
  kMalformed,
};

// Completes the sentence "The image ...".
const char* Describe(Status status);

// A checked header. It points into the bytes that it was parsed from.
struct Header {
  Format format;
  Shape shape;  // Upright.
  Grid grid;
  const uint8_t* bytes;
  uint32_t size;

  uint32_t version() const { return bytes[4]; }
  // The bytes that are the format's own. Version 1 has none.
  const uint8_t* own() const { return bytes + kFixedHeaderBytes; }
  uint32_t own_size() const { return size - grid.table_bytes() - kFixedHeaderBytes; }

  // Chunks are numbered row by row. Offsets count from the start of the image.
  const uint8_t* entry(uint32_t chunk) const {
    return bytes + size - grid.table_bytes() + kChunkEntryBytes * chunk;
  }
  uint32_t begin(uint32_t chunk) const {
    return chunk == 0 ? size : Get<uint32_t>(entry(chunk - 1));
  }
  uint32_t begin(uint32_t row, uint32_t column) const {
    return begin(row * grid.columns() + column);
  }
  uint32_t image_size() const { return begin(grid.count()); }
  // It covers the chunks' checksums, and so stands for the whole image.
  uint32_t checksum() const { return Get<uint32_t>(bytes + size - 4); }

  // These take rows and columns of chunks. The first counts their bytes alone, and the second also
  // those that lie between their rows.
  uint32_t BytesOf(const Window& chunks) const;
  uint32_t ExtentOf(const Window& chunks) const {
    return begin(chunks.bottom() - 1, chunks.right()) - begin(chunks.top, chunks.left);
  }
};

// Checks the limits, the header's checksum, and that each chunk has a size that it can have.
// `size` need only cover the header.
Status ParseHeader(const uint8_t* data, size_t size, Header* header);

// As ParseHeader, and checks that `size` is that of the whole image.
Status ParseImage(const uint8_t* data, size_t size, Header* header);

struct Chunk {
  const uint8_t* data;
  uint32_t size, checksum;
};

// The chunks of one row that an excerpt has. They follow each other.
struct Run {
  uint32_t row;
  const uint8_t* data;
  uint32_t begin, size;  // In the image.
  uint32_t left;         // The first one's column.
  const uint8_t* entries;

  Chunk chunk(uint32_t column) const {
    const uint8_t* entry = entries + kChunkEntryBytes * (column - left);
    const uint32_t start = column == left ? begin : Get<uint32_t>(entry - kChunkEntryBytes);
    return {data + (start - begin), Get<uint32_t>(entry) - start, Get<uint32_t>(entry + 4)};
  }
};

// All that decoding a window needs: the header, and the chunks under the window.
struct Excerpt {
  Header header;
  Window window;        // Fits the upright image.
  Window chunks;        // header.grid.Under(window).
  const uint8_t* data;  // The first of those.
  uint32_t size;        // Up to the end of the last.
  bool gaps;            // The runs lie as in the image. Otherwise each follows the one before.
  bool verified;        // All those chunks have passed their checksums.

  static Excerpt At(const Header& header, const Window& window, const uint8_t* data, bool gaps);
  static Excerpt OfImage(const Header& header, const Window& window);

  const uint8_t* end() const { return data + size; }
  // Past the last run, only `row` has a meaning. It is then chunks.bottom().
  Run first_run() const { return RunAt(chunks.top, data); }
  Run after(const Run& run) const;

  // A decoder asks this just before it decodes the chunk, which is then in the cache.
  bool Sound(const Chunk& chunk) const;
  // For those who need the verdict before the decoding.
  Status Verify();

  // The form that a GPU gets: the header, and then the runs with no gaps.
  size_t gathered_size() const { return size_t{header.size} + header.BytesOf(chunks); }
  void Gather(uint8_t* out) const;

 private:
  Run RunAt(uint32_t row, const uint8_t* at) const;
};

// Parses what Excerpt::Gather writes.
Status ParseExcerpt(const uint8_t* data, size_t size, const Window& window, Excerpt* excerpt);

// Builds an image from its chunks, in the order of their numbers.
class ImageWriter {
 public:
  ImageWriter(Format format, const Shape& upright, uint8_t* image, const uint8_t* own = nullptr,
              uint32_t own_size = 0, uint32_t orientation = 1, uint32_t margin = 0);

  uint8_t* next() const { return image_ + size_; }
  // Takes the chunk that was written at next().
  void Add(uint32_t size);
  // After the last chunk. Returns the image's size.
  size_t Seal();

 private:
  uint8_t* const image_;
  uint8_t* entry_;
  uint32_t size_;
};

}  // namespace liquid
