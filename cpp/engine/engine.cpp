#include "engine/engine.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <tuple>

#include "base/parallel.hpp"
#include "engine/print.hpp"
#include "engine/tiling.hpp"
#include "io/crc_span.hpp"
#include "kernels/crc32.hpp"
#include "tensor/read.hpp"

namespace tf {
namespace {

// Items smaller than this are gathered, so that many tiny tensors cost few writes.
constexpr std::uint64_t kBatchSize = 256 * KiB;
constexpr std::int64_t kTextPiece = 256 * KiB;
constexpr std::uint64_t kUsualTextGrowth = 3;  // A weight of 4 bytes prints as about 12.
constexpr std::size_t kJobsPerTurn = 32;
constexpr auto kProgressInterval = std::chrono::milliseconds(50);

/// Hands out file offsets in job order, for output whose size is known only once it is printed.
class Sequencer {
 public:
  std::optional<std::uint64_t> claim(std::size_t job, std::uint64_t size) {
    std::unique_lock lock(mutex_);
    turn_taken_.wait(lock, [&] { return turn_ == job || abandoned_; });
    if (abandoned_) return std::nullopt;
    ++turn_;
    turn_taken_.notify_all();
    return std::exchange(end_, end_ + size);
  }
  void abandon() {
    const std::scoped_lock lock(mutex_);
    abandoned_ = true;
    turn_taken_.notify_all();
  }
  std::uint64_t end() const { return end_; }

 private:
  std::mutex mutex_;
  std::condition_variable turn_taken_;
  std::size_t turn_ = 0;
  std::uint64_t end_ = 0;
  bool abandoned_ = false;
};

/// The jobs that fill one file.
class Run {
 public:
  Run(const Plan& plan, const Output& output, const RunOptions& options)
      : plan_(plan),
        items_(plan.items()),
        output_(output),
        options_(options),
        crcs_(plan.checksums().size()) {
    for (std::size_t item = 0; item < items_.size();) item = add_stage(item);
  }

  void start() {
    for (const Plan::Item& item : items_) {
      if (item.values != nullptr) item.values->tensor.will_read();
    }
    plan_.has_text() ? output_.reserve_about(kUsualTextGrowth * plan_.size()) : output_.reserve(plan_.size());
  }

  std::size_t job_count() const { return jobs_; }
  std::uint64_t done() const { return done_; }

  /// Jobs must be started in order.
  void run_job(std::size_t job) {
    const Stage& stage = *(std::ranges::upper_bound(stages_, job, {}, &Stage::first_job) - 1);
    try {
      if (stage.tiling) {
        write_piece(job, items_[stage.begin], (*stage.tiling)[job - stage.first_job]);
      } else {
        write_batch(job, stage);
      }
    } catch (...) {
      sequencer_.abandon();
      throw;
    }
  }

  /// Completes the file, adds the CRCs of its sources to `stored`, and returns its size.
  std::uint64_t finish(std::vector<const CrcSpan*>& stored) const {
    if (plan_.has_text()) output_.truncate(sequencer_.end());
    store_checksums();
    for (const Plan::Item& item : items_) {
      if (item.values != nullptr) item.values->tensor.source()->find_checksums(stored);
    }
    return plan_.has_text() ? sequencer_.end() : plan_.size();
  }

 private:
  /// Either one large tensor, a job per piece, or items [begin, end) as a single job.
  struct Stage {
    std::size_t first_job, begin, end;
    std::optional<Tiling> tiling;
  };

  bool is_large(std::size_t item) const {
    return items_[item].values != nullptr && items_[item].size() > kBatchSize;
  }

  std::size_t add_stage(std::size_t begin) {
    Stage stage = {.first_job = jobs_, .begin = begin, .end = begin + 1, .tiling = {}};
    if (is_large(begin)) {
      const Plan::Values& values = *items_[begin].values;
      const bool small_pieces = values.text && values.tensor.is_contiguous();
      stage.tiling.emplace(values.tensor, Tiling::Options{.scattered = !plan_.has_text(),
                                                          .file_offset = items_[begin].offset,
                                                          .piece_size = small_pieces  ? kTextPiece
                                                                        : values.text ? 4 * kTextPiece
                                                                                      : 0});
    } else {
      const std::uint64_t limit = items_[begin].offset + kBatchSize;
      while (stage.end < items_.size() && !is_large(stage.end) && items_[stage.end].offset < limit)
        ++stage.end;
    }
    jobs_ += stage.tiling ? stage.tiling->count() : 1;
    return stages_.emplace_back(std::move(stage)).end;
  }

  /// Shows a piece as it will stand in the file.
  void render(const Plan::Values& values, const View& box, std::int64_t first, const Visitor& visitor) const {
    const Visitor print = [&](Bytes raw) { print_values(values.tensor, *values.text, first, raw, visitor); };
    try {
      options_.compute(box, values.text ? print : visitor);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::input || values.name.empty()) throw;
      fail_input("tensor '", values.name, "': ", error.what());
    }
  }

  void write_piece(std::size_t job, const Plan::Item& item, const Piece& piece) {
    const std::int64_t item_size = piece.box.dtype()->size;
    render(*item.values, piece.box, piece.first, [&](Bytes bytes) {
      const std::size_t run_size = bytes.size() / piece.runs;
      for (std::int64_t run = 0; run < piece.runs; ++run) {
        const std::uint64_t offset = item.offset + (piece.first + run * piece.run_stride) * item_size;
        add_to_checksum(item, offset, bytes.subspan(run * run_size, run_size));
        emit(job, offset, bytes.subspan(run * run_size, run_size));
      }
    });
    done_ += piece.box.size();
  }

  void write_batch(std::size_t job, const Stage& stage) {
    std::string batch;
    for (std::size_t index = stage.begin; index < stage.end; ++index) {
      const Plan::Item& item = items_[index];
      const Visitor append = [&](Bytes bytes) {
        add_to_checksum(item, item.offset, bytes);
        batch += as_text(bytes);
      };
      if (item.values != nullptr) {
        render(*item.values, item.values->tensor, 0, append);
      } else {
        append(as_bytes(item.literal));
      }
      done_ += item.size();
    }
    emit(job, items_[stage.begin].offset, as_bytes(batch));
  }

  void emit(std::size_t job, std::uint64_t planned_offset, Bytes bytes) {
    const std::optional<std::uint64_t> offset =
        plan_.has_text() ? sequencer_.claim(job, bytes.size()) : planned_offset;
    if (offset) output_.write(*offset, bytes);
  }

  void add_to_checksum(const Plan::Item& item, std::uint64_t offset, Bytes bytes) {
    if (item.checksum == Plan::kNoChecksum || bytes.empty()) return;
    crcs_[item.checksum] ^= crc32_share(bytes, plan_.checksums()[item.checksum].end - offset - bytes.size());
  }

  void store_checksums() const {
    for (std::size_t i = 0; i < crcs_.size(); ++i) {
      const std::uint32_t crc = crcs_[i];
      for (const std::uint64_t offset : plan_.checksums()[i].stored_at)
        output_.write(offset, std::as_bytes(std::span(&crc, 1)));
    }
  }

  const Plan& plan_;
  const std::deque<Plan::Item>& items_;
  const Output& output_;
  const RunOptions& options_;
  std::vector<Stage> stages_;
  std::size_t jobs_ = 0;
  std::vector<std::atomic<std::uint32_t>> crcs_;
  Sequencer sequencer_;
  std::atomic<std::uint64_t> done_ = 0;
};

/// Shares out the jobs of several files. A file system lets one thread at a time fill a file, so each job
/// comes from the file that has the fewest threads on it.
class Scheduler {
 public:
  explicit Scheduler(std::deque<Run>& runs) {
    for (Run& run : runs) {
      queues_.push_back({.run = &run});
      job_count_ += run.job_count();
    }
  }

  std::size_t job_count() const { return job_count_; }

  void run_next_job() {
    std::unique_lock lock(mutex_);
    Queue& queue = *std::ranges::min_element(queues_, {}, rank);
    const std::size_t job = queue.started++;
    ++queue.running;
    lock.unlock();
    queue.run->run_job(job);
    lock.lock();
    --queue.running;
  }

 private:
  struct Queue {
    Run* run;
    std::size_t started = 0;
    std::size_t running = 0;
  };

  /// The file with the most left goes first, so that they all end together. Counting that in whole turns
  /// keeps the reads of each file long.
  static std::tuple<bool, std::size_t, std::ptrdiff_t> rank(const Queue& queue) {
    const std::size_t left = queue.run->job_count() - queue.started;
    return {left == 0, queue.running, -static_cast<std::ptrdiff_t>(left / kJobsPerTurn)};
  }

  std::size_t job_count_ = 0;
  std::mutex mutex_;
  std::vector<Queue> queues_;
};

}  // namespace

std::uint64_t write_plans(std::span<const PlannedFile> files, const RunOptions& options) {
  std::deque<Run> runs;
  for (const PlannedFile& file : files) runs.emplace_back(*file.plan, *file.output, options).start();

  const auto report = [&] {
    std::uint64_t done = 0;
    for (const Run& run : runs) done += run.done();
    if (options.progress) options.progress(done);
  };
  std::chrono::steady_clock::time_point report_due;
  const auto report_if_due = [&] {
    const auto now = std::chrono::steady_clock::now();
    if (now < report_due) return;
    report_due = now + kProgressInterval;
    report();
  };
  Scheduler scheduler(runs);
  parallel_for(
      scheduler.job_count(), [&](std::size_t /*index*/) { scheduler.run_next_job(); }, report_if_due);

  std::uint64_t size = 0;
  std::vector<const CrcSpan*> stored;
  for (const Run& run : runs) size += run.finish(stored);
  verify_checksums(std::move(stored));
  report();
  return size;
}

void materialize(const View& tensor, std::byte* to) {
  const Tiling tiling(tensor, {});
  if (tiling.count() > 1) tensor.will_read();
  parallel_for(tiling.count(), [&](std::size_t i) {
    const Piece piece = tiling[i];
    read_values(piece.box, to + piece.first * tensor.dtype()->size);
  });
  verify_sources({&tensor});
}

void verify_sources(std::initializer_list<const View*> tensors) {
  std::vector<const CrcSpan*> stored;
  for (const View* tensor : tensors) tensor->source()->find_checksums(stored);
  verify_checksums(std::move(stored));
}

}  // namespace tf
