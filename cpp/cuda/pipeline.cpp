// Feeds the GPU. The host gathers each piece into pinned memory in the order that it is stored, and the GPU
// permutes and casts it. Each thread alternates between two lanes, so reading overlaps with the transfers.

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "base/parallel.hpp"
#include "cuda/device.hpp"
#include "cuda/runtime.hpp"
#include "engine/engine.hpp"
#include "engine/tiling.hpp"
#include "kernels/strided_copy.hpp"
#include "tensor/read.hpp"

namespace tf::cuda {
namespace {

constexpr std::int64_t kUploadPiece = 4 * MiB;

Float float_format(DType dtype) {
  if (dtype == dtypes::float16) return Float::float16;
  if (dtype == dtypes::bfloat16) return Float::bfloat16;
  if (dtype == dtypes::float32) return Float::float32;
  return dtype == dtypes::float64 ? Float::float64 : Float::none;
}

/// The GPU does a lone cast between floats. Any other steps are done by the host as it reads.
ElementOperation operation_for(const View& tensor) {
  const ElementOperation move = {.item_size = tensor.dtype()->size};
  if (tensor.steps().size() != 1 || tensor.steps()[0].kind != Step::Kind::cast) return move;
  const ElementOperation cast = {float_format(tensor.stored_dtype()), float_format(tensor.dtype())};
  return cast.from != Float::none && cast.to != Float::none ? cast : move;
}

Permutation plan_permutation(const Shape& shape, const Shape& order, const Shape& target_strides) {
  std::vector<CopyAxis> axes;
  std::int64_t stride = 1;
  for (std::size_t i = order.size(); i-- > 0; stride *= shape[order[i]]) {
    axes.push_back({shape[order[i]], stride, target_strides[order[i]]});
  }
  simplify(axes);
  const auto take = [&axes](std::vector<CopyAxis>::iterator found) {
    const Axis axis = {found->size, found->from, found->to};
    axes.erase(found);
    return axis;
  };
  Permutation job;
  if (!axes.empty()) job.columns = take(std::ranges::min_element(axes, {}, &CopyAxis::from));
  if (!axes.empty()) job.rows = take(axes.end() - 1);
  // One long run would leave all but one row of each tile idle, so fold it.
  if (job.rows.size == 1 && job.columns.size % kTile == 0) {
    job.rows = {job.columns.size / kTile, kTile * job.columns.from, kTile * job.columns.to};
    job.columns.size = kTile;
  }
  while (!axes.empty()) job.batch[job.batch_rank++] = take(axes.begin());
  return job;
}

/// A stream with the buffers for one piece in flight.
class Lane {
 public:
  explicit Lane(int device) : device_(device), stream_(device) {}
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  /// After a failure elsewhere, a piece in flight must not land in memory that its owner has taken back.
  ~Lane() {
    try {
      if (in_flight_) stream_.wait();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first failure is the one to report.
    }
  }

  /// Starts moving `box` to device memory at `to`, whose strides are in elements.
  void submit(const View& box, void* to, const Shape& strides) {
    finish();
    const ElementOperation operation = operation_for(box);
    const Shape order = storage_order(box);
    const View staged = (operation.from != Float::none ? box.stored() : box).permute(order);
    input_.reserve(staged.size(), device_);
    read_values(staged, static_cast<std::byte*>(input_.host.get()));
    loss_.reserve(sizeof(Loss), device_);
    store(loss_.host.get(), Loss());

    in_flight_ = true;
    if (operation.from != Float::none) cast_ = box.steps()[0];
    stream_.copy(loss_.device.get(), loss_.host.get(), sizeof(Loss));
    stream_.copy(input_.device.get(), input_.host.get(), staged.size());
    stream_.permute(plan_permutation(box.shape(), order, strides), operation, input_.device.get(), to,
                    static_cast<Loss*>(loss_.device.get()));
    stream_.copy(loss_.host.get(), loss_.device.get(), sizeof(Loss));
  }

  /// Waits for the piece in flight, and accounts for what its cast lost.
  void finish() {
    if (!std::exchange(in_flight_, false)) return;
    const std::optional<Step> cast = std::exchange(cast_, std::nullopt);
    stream_.wait();
    const auto loss = load<Loss>(loss_.host.get());
    if (cast) cast->account({loss.overflowed, loss.zeroed});
  }

  /// Computes `box` and brings it back. The bytes are valid until the lane's next use.
  Bytes round_trip(const View& box) {
    output_.reserve(box.size(), device_);
    submit(box, output_.device.get(), dense_strides(box.shape(), 1));
    stream_.copy(output_.host.get(), output_.device.get(), box.size());
    finish();
    return {static_cast<const std::byte*>(output_.host.get()), static_cast<std::size_t>(box.size())};
  }

 private:
  struct Mirrored {
    std::shared_ptr<void> host, device;
    std::size_t size = 0;

    void reserve(std::size_t wanted, int number) {
      if (wanted <= size) return;
      size = 0;
      host = allocate_pinned(std::bit_ceil(wanted), number);
      device = allocate_on_device(std::bit_ceil(wanted), number);
      size = std::bit_ceil(wanted);
    }
  };

  int device_;
  Stream stream_;
  Mirrored input_, output_, loss_;
  bool in_flight_ = false;
  std::optional<Step> cast_;
};

/// The lanes of one operation, used in rotation. Pinning memory is slow, so idle ones are kept for the next.
class Lanes {
 public:
  Lanes(int device, std::size_t count) : device_(device) {
    const std::scoped_lock lock(idle().mutex);
    auto& spare = idle().lanes[device];
    for (; lanes_.size() < count && !spare.empty(); spare.pop_back())
      lanes_.push_back(std::move(spare.back()));
    while (lanes_.size() < count) lanes_.push_back(std::make_unique<Lane>(device));
  }
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;

  /// Runs `work` on the lane that has been resting longest.
  void with_next(const std::function<void(Lane&)>& work) {
    std::unique_lock lock(mutex_);
    std::unique_ptr<Lane> lane = std::move(lanes_.front());
    lanes_.pop_front();
    lock.unlock();
    work(*lane);
    lock.lock();
    lanes_.push_back(std::move(lane));
  }

  /// After a failure this is not reached, and the lanes are freed, which waits for the device.
  void finish() {
    for (const auto& lane : lanes_) lane->finish();
    const std::scoped_lock lock(idle().mutex);
    std::ranges::move(lanes_, std::back_inserter(idle().lanes[device_]));
    lanes_.clear();
  }

 private:
  struct Idle {
    std::mutex mutex;
    std::map<int, std::vector<std::unique_ptr<Lane>>> lanes;
  };
  static Idle& idle() {
    static Idle& instance = *new Idle;  // Never destroyed: at exit, CUDA may have shut down first.
    return instance;
  }

  int device_;
  std::mutex mutex_;
  std::deque<std::unique_ptr<Lane>> lanes_;
};

}  // namespace

bool built() { return true; }

void require(int device) {
  const auto [count, problem] = devices();
  if (count == 0)
    throw Error(Error::Kind::system, join("no usable CUDA device: ", problem, "; use --device cpu"));
  if (device < 0 || device >= count) fail_usage("there is no GPU ", device, "; the last is cuda:", count - 1);
}

void visit_values(const View& tensor, int device, const Visitor& visitor) {
  if (tensor.is_contiguous() && (tensor.count() == 0 || operation_for(tensor).from == Float::none)) {
    return tf::visit_values(tensor, visitor);
  }
  Lanes lanes(device, 1);
  lanes.with_next([&](Lane& lane) { visitor(lane.round_trip(tensor)); });
  lanes.finish();
}

void upload(const View& tensor, int device, void* to) {
  const Tiling tiling(tensor, {.scattered = true, .piece_size = kUploadPiece});
  Lanes lanes(device, std::min<std::size_t>(std::size_t{2} * thread_count(), tiling.count()));
  parallel_for(tiling.count(), [&](std::size_t i) {
    const Piece piece = tiling[i];
    const Shape strides =
        piece.run_stride != 0 ? Shape{piece.run_stride, 1} : dense_strides(piece.box.shape(), 1);
    std::byte* start = static_cast<std::byte*>(to) + piece.first * tensor.dtype()->size;
    lanes.with_next([&](Lane& lane) { lane.submit(piece.box, start, strides); });
  });
  lanes.finish();
  verify_sources({&tensor});
}

}  // namespace tf::cuda
