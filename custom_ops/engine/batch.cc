#include "custom_ops/engine/batch.h"

#include <algorithm>
#include <cstdio>

#include "custom_ops/engine/pixels.h"
#include "custom_ops/engine/unconverted.h"

namespace liquid {
namespace {

// What is kept of an example beside its payloads, at most. It bounds batches of tiny images.
constexpr size_t kBookkeepingBytes = 1024;
// Tiny examples go to a thread together, up to this many bytes, read and written.
constexpr size_t kTaskBytes = 256 << 10;
constexpr int64_t kMostReplacements = 64;

std::atomic<uint64_t> next_rank = 0;

size_t PixelWeightBytes(const cuda::Target& target) {
  const Shape& shape = target.canvas.shape;
  return target.class_weights ? sizeof(float) * shape.height * shape.width : 0;
}

// Each geometry has draws of its own. No epoch is so long that its indices reach the next one's.
Draws DrawsFor(const Step& step, const Example& example, size_t geometry) {
  return GeometryDraws(step, example.draw.index + (uint64_t{geometry} << 56));
}

size_t TargetOf(const Request& request, const Output& output) {
  size_t target = output.view;
  for (size_t i = 0; i < output.part; ++i) {
    if (request.parts[i].column.pixels) target += request.parts[i].views;
  }
  return target;
}

}  // namespace

std::vector<cuda::Target> TargetsOf(const Request& request, const std::vector<Size>& sizes) {
  std::vector<cuda::Target> targets;
  for (const Part& part : request.parts) {
    if (!part.column.pixels) continue;
    for (size_t view = 0; view < part.views; ++view) {
      Canvas canvas = part.CanvasOf(sizes[part.geometry + view]);
      if (part.needs_floats()) {  // The CPU finishes its slots, which are then only bytes to copy.
        canvas.shape.depth = 2;
        canvas.shape.channels =
            part.values() * (part.floats.result == augment::Conversion::kFloat32 ? 2 : 1);
        targets.push_back({canvas, nullptr, {}, nullptr, 1});
        continue;
      }
      targets.push_back({canvas, part.class_weights.empty() ? nullptr : part.class_weights.data(),
                         part.pipelines[view].effect, nullptr, view == 0 ? part.views : 0});
    }
  }
  return targets;
}

Batch::Batch(std::shared_ptr<Dataset> dataset, const Step& step, Records records)
    : dataset_(std::move(dataset)),
      request_(dataset_->request),
      step_(step),
      rank_(next_rank++),
      reads_ahead_(dataset_->reads_ahead()),
      records_(std::move(records)) {}

// The first error ends the wait at once, and the rest of the work is left out.
template <class Work>
void Batch::Try(Work work) {
  try {
    if (!stopped_) work();
  } catch (...) {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = std::current_exception();
    stopped_ = true;
    advanced_.notify_all();
  }
}

void Batch::Queue(const ThreadPool& pool, size_t grain, Task task) {
  unfinished_ = examples_.size();
  pool.Add(rank_, examples_.size(), grain, [self = shared_from_this(), task](size_t a, size_t b) {
    self->Try([&] { (*self.*task)(a, b); });
  });
}

bool Batch::WaitFor(Stage stage, Clock::duration most) {
  std::unique_lock lock(mutex_);
  const auto reached = [&] { return stage_ >= stage || error_; };
  return most == Clock::duration() ? reached() : advanced_.wait_for(lock, most, reached);
}

// Planning.

void Batch::Start(std::shared_ptr<OpenBlocks> blocks) {
  const ThreadPool& pool = reads_ahead_ ? dataset_->readers : dataset_->decoders;
  blocks_ = std::move(blocks);
  Try([&] {
    pool.Add(rank_, 1, 1,
             [self = shared_from_this()](size_t, size_t) { self->Try([&] { self->Plan(); }); });
  });
}

void Batch::Plan() {
  const Order& order = dataset_->order;
  std::vector<Draw> draws;
  if (dataset_->stored) {
    draws = order.DrawsOf(step_);
  } else if (const int64_t given = records_.each.size(); given > 0) {
    // Crops follow the place in the stream, so that a record which comes again gets a new one.
    for (int64_t i = 0; i < (order.pads() ? order.batch_size() : given); ++i) {
      draws.push_back({i % given, step_.number * order.batch_size() + i, i < given, {}});
    }
  }
  const size_t count = draws.size();
  Require(!request_.unbatched || count == 1, "A single example was asked for, but not given.");
  examples_.resize(count);
  rows_.resize(count * dataset_->catalog.row_bytes());
  placements_.resize(count * request_.geometries.size());
  payloads_.resize(count * request_.parts.size());
  for (size_t i = 0; i < count; ++i) examples_[i].draw = draws[i];
  // The size of a folder's image is known only once its file is decoded, which takes all threads.
  const auto needs_converting = [&](const Draw& draw) {
    return NeedsConverting(*dataset_, dataset_->catalog.NumberAt(order.ExampleOf(step_, draw)));
  };
  if (dataset_->catalog.has_unconverted() &&
      std::any_of(draws.begin(), draws.end(), needs_converting)) {
    return Queue(dataset_->decoders, 1, &Batch::PlanExamples);
  }
  unfinished_ = count;
  PlanExamples(0, count);
}

void Batch::PlanExamples(size_t begin, size_t end) {
  for (size_t i = begin; i < end; ++i) PlanExample(i, examples_[i].draw);
  if (IsLastOf(end - begin)) EndPlanning();
}

void Batch::EndPlanning() {
  const std::shared_ptr<OpenBlocks> blocks = std::move(blocks_);
  const size_t count = examples_.size();
  ChooseSizes();
  size_t bytes = 0;
  for (Example& example : examples_) {
    Place(example);
    bytes += dataset_->stored ? NeededBytes(request_, example) : example.record.size();
  }
  read_bytes_ = bytes + count * kBookkeepingBytes;
  if (!reads_ahead_ || count == 0) return EndReading();
  blocks->Assign(*dataset_, examples_);
  const auto has_range = [](const Example& example) { return example.range != nullptr; };
  if (!dataset_->storage.remote() && std::none_of(examples_.begin(), examples_.end(), has_range)) {
    arena_.emplace(read_bytes_);
  }
  Queue(dataset_->readers, 1, &Batch::Read);
}

void Batch::PlanExample(size_t i, const Draw& draw) {
  Example& example = examples_[i];
  example.draw = draw;
  example.placements = placements_.data() + i * request_.geometries.size();
  example.payloads = payloads_.data() + i * request_.parts.size();
  if (!dataset_->stored) return ParseRecord(request_, records_.each[draw.position], &example);
  uint8_t* const row = rows_.data() + i * dataset_->catalog.row_bytes();
  for (int64_t attempt = 1;; ++attempt) {
    try {
      return LookUp(*dataset_, dataset_->order.ExampleOf(step_, example.draw), row, &example);
    } catch (const Error& error) {
      // A folder's bad file can be replaced, but a damaged index cannot be trusted for any example.
      if (!dataset_->catalog.OriginOf(example.number).unconverted) throw;
      Skip(error, attempt);
    }
    example.draw = dataset_->order.Replacement(step_, example.draw, attempt);
  }
}

// Throws the error unless another example may take the place of the one that it names.
void Batch::Skip(const Error& error, int64_t attempt) {
  if (error.code != Code::kDataLoss || !request_.skips_damage) throw error;
  if (attempt > kMostReplacements) {
    throw Error{error.code, "Too many records are damaged to go on: " + error.message};
  }
  const std::lock_guard lock(mutex_);
  skipped_.push_back(error.message);
}

void Batch::ChooseSizes() {
  sizes_.clear();
  for (const Geometry& geometry : request_.geometries) {
    Size& size = sizes_.emplace_back(geometry.size);
    if (size.height > 0) continue;
    size = examples_.empty() ? geometry.stored_size : examples_[0].size;
    size = {std::max(size.height, 1u), std::max(size.width, 1u)};
    for (const Example& example : examples_) {
      Require(example.size.height == size.height && example.size.width == size.width,
              "One batch holds images of ", size.height, "x", size.width, " and ",
              example.size.height, "x", example.size.width,
              " pixels. Pass image_size=(height, width) to give them one size, ",
              "or batch_size=None to get them one at a time.");
    }
  }
  targets_ = TargetsOf(request_, sizes_);
  size_t bytes = kBookkeepingBytes;
  for (const cuda::Target& target : targets_) {
    Require(target.canvas.shape.within_limits(), "An image of a batch ",
            Describe(Status::kTooLarge), ".");
    bytes += target.slot_bytes() + PixelWeightBytes(target);
    if (target.effect.mixes) bytes += target.canvas.shape.bytes();
  }
  for (const Output& output : request_.outputs) bytes += output.row_items() * output.item_bytes;
  decoded_bytes_ = examples_.size() * bytes;
}

void Batch::Place(Example& example) const {
  for (size_t i = 0; i < sizes_.size(); ++i) {
    example.placements[i] = DrawPlacement(request_.geometries[i].crop, example.size, sizes_[i],
                                          DrawsFor(step_, example, i));
  }
}

// Reading ahead.

void Batch::Read(size_t i, size_t) {
  Example& example = examples_[i];
  Locate(*dataset_, example);
  if (example.range == nullptr) return ReadExample(i);
  const std::shared_ptr<Range> range = example.range;
  range->Then(dataset_->storage,
              [self = shared_from_this(), i] { self->Try([&] { self->ReadExample(i); }); });
}

void Batch::FetchAll(Example& example) {
  if (const std::shared_ptr<Range> range = std::move(example.range)) {
    range->Then(dataset_->storage, [] {});  // Only a replacement's has yet to be read.
    Hold(*dataset_, example, *range);
  }
  for (size_t part = 0; part < request_.parts.size(); ++part) {
    Buffer& buffer = example.payloads[part].buffer;
    Fetch(*dataset_, example, part, [&](size_t size) {
      return (buffer = arena_ && size >= kLeastPooledBytes ? arena_->Take(size) : NewBuffer(size))
          .get();
    });
    if (request_.skips_damage) Verify(*dataset_, example, part);
  }
}

void Batch::ReadExample(size_t i) {
  Example& example = examples_[i];
  for (int64_t attempt = 1;; ++attempt) {
    try {
      FetchAll(example);
      break;
    } catch (const Error& error) {
      Skip(error, attempt);
    }
    const Size damaged = example.size;
    std::fill_n(example.payloads, request_.parts.size(), Payload());
    PlanExample(i, dataset_->order.Replacement(step_, example.draw, attempt));
    if (examples_.size() == 1) ChooseSizes();  // Otherwise all images have one size, or get one.
    const bool resized = std::all_of(request_.geometries.begin(), request_.geometries.end(),
                                     [](const Geometry& each) { return each.size.height > 0; });
    Require(examples_.size() == 1 || resized ||
                (example.size.height == damaged.height && example.size.width == damaged.width),
            "A replacement has another size than the damaged example. Pass image_size.");
    Place(example);
    Locate(*dataset_, example);
  }
  if (IsLastOf(1)) EndReading();
}

void Batch::EndReading() {
  arena_.reset();
  std::unique_lock lock(mutex_);
  stage_ = kRead;
  if (reads_ahead_) advanced_.notify_all();
  if (!admitted_) return;
  lock.unlock();
  BeginDecoding();
}

// Decoding.

void Batch::Admit(std::shared_ptr<cuda::Queue> queue) {
  std::unique_lock lock(mutex_);
  if (std::exchange(admitted_, true)) return;
  queue_ = std::move(queue);
  if (stage_ < kRead) return;
  lock.unlock();
  // Not on the caller's thread, which has training to do.
  Try([&] {
    dataset_->decoders.Add(rank_, 1, 1, [self = shared_from_this()](size_t, size_t) {
      self->Try([&] { self->BeginDecoding(); });
    });
  });
}

std::shared_ptr<const augment::Drawn> Batch::DrawFor(const augment::Pipeline& pipeline,
                                                     size_t geometry) const {
  std::vector<augment::Member> members;
  for (size_t i = 0; i < examples_.size() && pipeline.effect.any(); ++i) {
    members.push_back({DrawsFor(step_, examples_[i], geometry), examples_[i].draw.real});
  }
  const Size size = sizes_[geometry];
  return std::make_shared<augment::Drawn>(
      augment::DrawBatch(pipeline, size.height, size.width, members));
}

void Batch::DrawAugmentation() {
  for (size_t i = 0; i < sizes_.size(); ++i) {
    drawn_.push_back(DrawFor(request_.geometries[i].pipeline, i));
  }
  for (const Part& part : request_.parts) {
    for (size_t view = 0; view < part.views && part.column.pixels; ++view) {
      const size_t geometry = part.geometry + view;
      const augment::Pipeline& pipeline = part.pipelines[view];
      const auto drawn = targets_[floats_.size()].drawn = DrawFor(pipeline, geometry);
      floats_.push_back(!part.needs_floats() ? nullptr
                                             : std::make_unique<augment::FloatSlots>(
                                                   part.floats, part.CanvasOf(sizes_[geometry]),
                                                   examples_.size(), pipeline.effect, *drawn));
    }
  }
}

void Batch::BeginDecoding() {
  const size_t count = examples_.size();
  DrawAugmentation();
  if (queue_ != nullptr && count > 0) {
    if (const cuda::ExitGuard guard; !guard.exiting()) upload_ = queue_->NewUpload(targets_, count);
  }
  for (size_t i = 0; i < targets_.size() && upload_ == nullptr; ++i) {
    const cuda::Target& target = targets_[i];
    pixels_.emplace_back(target.canvas.shape, count, target.effect, target.drawn.get());
    pixel_weights_.push_back(NewBuffer(count * PixelWeightBytes(target)));
  }
  if (count == 0) return EndDecoding();
  const size_t grain = kTaskBytes * count / (read_bytes_ + decoded_bytes_);
  const size_t even_share = (count + dataset_->decoders.size() - 1) / dataset_->decoders.size();
  Queue(dataset_->decoders, std::clamp<size_t>(grain, 1, even_share), &Batch::Decode);
}

void Batch::Decode(size_t begin, size_t end) {
  std::optional<cuda::ExitGuard> guard;
  if (upload_ && guard.emplace().exiting()) throw Error{Code::kCancelled, "Python is exiting."};
  const Clock::time_point start = Clock::now();
  for (size_t i = begin; i < end; ++i) {
    Example& example = examples_[i];
    if (dataset_->stored && !reads_ahead_ && !request_.parts.empty()) {
      Locate(*dataset_, example);
      if (example.range) FetchAll(example);
    }
    for (size_t part = 0, target = 0; part < request_.parts.size(); ++part) {
      Payload& payload = example.payloads[part];
      if (request_.parts[part].column.pixels) {
        DecodePart(i, part, target);
        target += request_.parts[part].views;
        payload.buffer = nullptr;
        payload.held = {};
      } else if (!payload.fetched) {
        Fetch(*dataset_, example, part,
              [&](size_t size) { return (payload.buffer = NewBuffer(size)).get(); });
      }
    }
    if (upload_) upload_->slot_weights()[i] = example.draw.real;
  }
  if (upload_) upload_->cpu_nanoseconds += NanosecondsSince(start);
  if (IsLastOf(end - begin)) EndDecoding();
}

void Batch::DecodePart(size_t i, size_t part, size_t target) {
  thread_local Workspace room;
  Example& example = examples_[i];
  const Payload& payload = example.payloads[part];
  const Part& wanted = request_.parts[part];
  thread_local std::vector<Placement> placements;
  placements.clear();
  for (size_t view = 0; view < wanted.views; ++view) {
    placements.push_back(example.PlacementOf(wanted, view));
  }
  const bool movable = upload_ && example.is_encoded(part, request_) && !wanted.needs_floats();
  const bool is_image = wanted.column.number == kImageColumn;
  const auto claim = [&](size_t size) -> uint8_t* {
    return upload_->ClaimExcerpt(target, i, example.WindowOf(wanted), placements.data(), size);
  };

  const auto allocate = [](size_t size) { return room.AtLeast(size); };
  if (!movable) {
    if (!payload.fetched) FetchHeader(*dataset_, example, part, allocate);
  } else {
    if (!payload.fetched) Fetch(*dataset_, example, part, allocate, std::cref(claim));
    Verify(*dataset_, example, part);
    if (!upload_->has_excerpt(target, i)) {
      const Excerpt& excerpt = payload.excerpt;
      if (uint8_t* const pinned = claim(excerpt.gathered_size())) excerpt.Gather(pinned);
    }
  }
  if (upload_ && upload_->has_excerpt(target, i)) {
    return upload_->SetFormat(target, i, payload.excerpt.header.format);
  }

  if (wanted.needs_floats()) {
    DecodeFloats(i, part, target);
    return room.Trim();
  }

  std::optional<DecodedPart> decoded;
  for (size_t view = 0; view < wanted.views; ++view) {
    const Canvas& canvas = targets_[target + view].canvas;
    const auto place = [&](uint8_t* pixels, bool is_slot) {
      const Clock::time_point start = movable ? Clock::now() : Clock::time_point();
      const bool stream = is_slot && targets_[target].class_weights == nullptr &&
                          ShouldStream(canvas.shape.bytes(), examples_.size());
      if (wanted.views == 1) {
        PlacePixels(*dataset_, example, part, canvas, pixels, stream);
      } else {
        if (!decoded) decoded.emplace(*dataset_, example, part);
        decoded->Place(placements[view], canvas, pixels, stream);
      }
      if (movable) dataset_->cpu_nanoseconds += NanosecondsSince(start);
    };
    // The GPU augments all of an upload's examples, even those that are decoded here.
    upload_ ? place(upload_->ClaimPixels(target + view, i), true)
            : pixels_[target + view].Fill(i, place);
  }
  room.Trim();
  if (movable && is_image) dataset_->images_on_cpu += 1;
  if (const float* by_class = targets_[target].class_weights; by_class && !upload_) {
    uint8_t* const weights = pixel_weights_[target].get() + i * PixelWeightBytes(targets_[target]);
    const bool stream = ShouldStream(PixelWeightBytes(targets_[target]), examples_.size());
    PixelWeigher(BestTarget())(pixels_[target].slot(i), targets_[target].canvas.shape, by_class,
                               example.draw.real, stream, reinterpret_cast<float*>(weights));
  }
}

void Batch::DecodeFloats(size_t i, size_t part, size_t first_target) {
  const DecodedPart decoded(*dataset_, examples_[i], part);
  for (size_t view = 0; view < request_.parts[part].views; ++view) {
    const size_t target = first_target + view;
    const Placement placement = examples_[i].PlacementOf(request_.parts[part], view);
    floats_[target]->Fill(i, decoded.Under(placement), placement, ThreadPlacer(), [&](size_t slot) {
      return upload_ ? upload_->ClaimPixels(target, slot) : pixels_[target].slot(slot);
    });
  }
}

void Batch::EndDecoding() {
  const int64_t count = examples_.size();
  for (const Output& output : request_.outputs) {
    Tensor& tensor = outputs_.emplace_back();
    if (output.kind == Output::kPixels || output.kind == Output::kPixelWeights) {
      const size_t target = TargetOf(request_, output);
      const Shape& shape = targets_.at(target).canvas.shape;
      const bool weights = output.kind == Output::kPixelWeights;
      tensor.shape = {count, shape.height, shape.width};
      if (!weights) tensor.shape.push_back(request_.parts[output.part].values());
      tensor.bytes =
          count * (weights ? PixelWeightBytes(targets_[target]) : targets_[target].slot_bytes());
      if (upload_ == nullptr) {
        tensor.data = weights ? pixel_weights_[target] : pixels_[target].buffer();
      } else {
        tensor.gpu_offset = weights ? upload_->pixel_weights(target) : upload_->pixels(target);
      }
    } else {
      tensor = MakeValue(*dataset_, output, examples_, sizes_, drawn_);
      if (upload_ && !output.on_host) {
        if (const std::optional<size_t> offset =
                upload_->AddValue(tensor.data.get(), tensor.bytes)) {
          tensor.gpu_offset = *offset;
          tensor.data = nullptr;
        }
      }
    }
    if (request_.unbatched && !output.ragged) tensor.shape.erase(tensor.shape.begin());
  }
  payloads_ = {};
  floats_.clear();
  if (queue_) dataset_->images_for_gpus += count;
  if (upload_) {
    for (int64_t i = 0; i < count && !targets_.empty(); ++i) {
      if (upload_->has_excerpt(0, i)) dataset_->images_on_gpu += 1;
    }
    ticket_ = queue_->Submit(upload_, rank_);
  }
  const std::lock_guard lock(mutex_);
  stage_ = kDecoded;
  advanced_.notify_all();
}

// Taking.

void Batch::Finish() {
  if (const std::lock_guard lock(mutex_); error_) std::rethrow_exception(error_);
  if (ticket_) {
    const uint32_t slot = queue_->Await(*ticket_);
    if (slot != cuda::kNoSlot) throw Malformed(*dataset_, examples_.at(slot));
  }
  for (const std::string& message : skipped_) {
    dataset_->skipped += 1;
    std::fprintf(stderr, "liquid_tf skips %s Skipped so far: %ld\n", Printable(message).c_str(),
                 dataset_->skipped.total());
  }
}

void Batch::Deliver(size_t i, void* to, const cuda::Consumer& consumer) {
  const Tensor& tensor = output(i);
  if (tensor.bytes == 0) return;
  if (tensor.data) return consumer.CopyFromHost(to, tensor.data.get(), tensor.bytes);
  queue_->Deliver(*ticket_, tensor.gpu_offset, tensor.bytes, to, consumer);
}

}  // namespace liquid
