#include "io/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <map>
#include <mutex>
#include <tuple>

#include "base/environment.hpp"
#include "io/mapping.hpp"

namespace tf {
namespace {

// Below this a read is cheaper than setting up and tearing down a mapping.
constexpr std::size_t kSmallestMapping = 256 * KiB;
// Mapping saves a copy, and wins while the page cache or a fast disk fills the windows at this pace.
constexpr double kBytesPerSecond = 700e6;
// Once they have fallen this far behind it, so much is read before the next mapping is tried.
constexpr double kMostSecondsBehind = 0.05;
constexpr std::int64_t kReadWhenBehind = 512 * MiB;
// Meanwhile the disk is asked for what lies this far ahead. The system's own window is too short to keep it
// busy.
constexpr std::uint64_t kRequestAhead = 16 * MiB;
// Linux cuts such a request down to the device's window, which may be as small as this.
constexpr std::uint64_t kLongestRequest = 128 * KiB;
std::atomic<rlim_t> open_descriptors = 0;

// A folder may hold more files than a process may keep open; the rest are reopened for each read.
rlim_t most_kept_open() {
  constexpr rlim_t kEnough = 400;
  rlimit limit = {};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? std::min(kEnough, limit.rlim_cur / 2) : kEnough;
}

class Descriptor {
 public:
  Descriptor(int number, const std::string& label) : number_(number) {
    if (number < 0 && errno == ENOENT) fail_input(label, ": no such file");
    if (number < 0) fail_system(errno, "cannot open ", label);
    ++open_descriptors;
  }
  ~Descriptor() {
    close(number_);
    --open_descriptors;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }
  struct stat status() const {
    struct stat result = {};
    if (fstat(number_, &result) != 0) fail_system(errno, "cannot examine an open file");
    return result;
  }

 private:
  int number_;
};
using DescriptorPtr = std::shared_ptr<const Descriptor>;

DescriptorPtr open_descriptor(const std::string& path, const std::string& label) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  return std::make_shared<Descriptor>(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), label);
}

bool mapping_allowed() {
  const std::string mode = environment("TENSORFERRY_IO");
  if (mode.empty() || mode == "mmap") return true;
  if (mode != "read") fail_usage("TENSORFERRY_IO must be 'mmap' or 'read', not '", mode, "'");
  return false;
}

class FileSpan final : public Span {
 public:
  FileSpan(std::string label, const DescriptorPtr& descriptor, const struct stat& status, std::string path)
      : Span(std::move(label), status.st_size), opened_(status), path_(std::move(path)) {
    if (!S_ISREG(status.st_mode)) fail_input(this->label(), ": not a regular file");
    if (path_.empty() || open_descriptors <= most_kept_open()) kept_ = descriptor;
  }

  void read(std::uint64_t offset, MutableBytes out) const override {
    const DescriptorPtr file = descriptor();
    while (!out.empty()) {
      const ssize_t got = pread(file->number(), out.data(), out.size(), static_cast<off_t>(offset));
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) fail_system(errno, "cannot read ", label());
      if (got == 0) fail_changed();
      offset += got;
      out = out.subspan(got);
    }
    check_unchanged(*file);
  }

  void visit(std::uint64_t offset, std::size_t size, const Visitor& visitor) const override {
    if (size >= kSmallestMapping && left_to_read_ > 0) {
      left_to_read_ -= static_cast<std::int64_t>(size);
      request(offset + kRequestAhead, size);
    } else if (size >= kSmallestMapping && may_map_ && visit_mapped(offset, size, visitor)) {
      return;
    }
    Span::visit(offset, size, visitor);
  }

  Exposed expose() const override {
    if (!may_map_ || size() == 0) return {};
    const DescriptorPtr file = descriptor();
    check_unchanged(*file);
    const std::scoped_lock lock(mutex_);
    if (!private_mapping_) {
      void* start =
          mmap(nullptr, size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file->number(), 0);
      if (start == MAP_FAILED) return {};
      private_mapping_.reset(start, [length = size()](void* address) { munmap(address, length); });
    }
    return {.owner = private_mapping_, .data = static_cast<std::byte*>(private_mapping_.get())};
  }

  std::optional<FilePlace> place(std::uint64_t offset) const {
    struct stat now = {};
    if (path_.empty() || stat(path_.c_str(), &now) != 0 || now.st_ino != opened_.st_ino) return {};
    const std::int64_t modified = opened_.st_mtim.tv_sec * 1'000'000'000 + opened_.st_mtim.tv_nsec;
    return FilePlace{.path = path_, .file_size = size(), .modified = modified, .offset = offset};
  }

 private:
  DescriptorPtr descriptor() const { return kept_ ? kept_ : open_descriptor(path_, label()); }

  /// Has the disk start on a range, without waiting for it.
  void request(std::uint64_t offset, std::size_t size) const {
    const DescriptorPtr file = descriptor();
    for (std::uint64_t at = offset; at < offset + size; at += kLongestRequest)
      posix_fadvise(file->number(), static_cast<off_t>(at), kLongestRequest, POSIX_FADV_WILLNEED);
  }

  /// Turns to reading if mappings keep waiting for the disk.
  void record_pace(std::size_t size, std::chrono::duration<double> waited) const {
    const double late = waited.count() - static_cast<double>(size) / kBytesPerSecond;
    const std::scoped_lock lock(mutex_);
    seconds_behind_ = std::clamp(seconds_behind_ + late, 0.0, kMostSecondsBehind);
    if (seconds_behind_ >= kMostSecondsBehind) left_to_read_ = kReadWhenBehind;
  }

  bool visit_mapped(std::uint64_t offset, std::size_t size, const Visitor& visitor) const {
    const DescriptorPtr file = descriptor();
    const auto start = std::chrono::steady_clock::now();
    const MappedWindow window(file->number(), offset, size);
    if (!window.mapped()) return false;
    record_pace(size, std::chrono::steady_clock::now() - start);
    const auto check_window = [&] {
      check_unchanged(*file);
      if (window.faulted()) fail_system(EIO, "cannot read ", label());
    };
    try {
      visitor(window.bytes());
    } catch (const Error&) {
      check_window();  // If the bytes vanished, that is the real cause.
      throw;
    }
    check_window();
    return true;
  }

  void check_unchanged(const Descriptor& file) const {
    const struct stat now = file.status();
    if (now.st_ino != opened_.st_ino || now.st_size != opened_.st_size ||
        now.st_mtim.tv_sec != opened_.st_mtim.tv_sec || now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
      fail_changed();
    }
  }

  [[noreturn]] void fail_changed() const {
    fail_input(label(), ": the file changed while it was being read (it had ", size(), " bytes and now has ",
               descriptor()->status().st_size, "); try again when nothing is writing to it");
  }

  struct stat opened_;
  std::string path_;
  DescriptorPtr kept_;
  bool may_map_ = mapping_allowed();
  mutable std::atomic<std::int64_t> left_to_read_ = 0;
  mutable std::mutex mutex_;
  mutable double seconds_behind_ = 0;
  mutable std::shared_ptr<void> private_mapping_;
};

}  // namespace

SpanPtr open_file(const std::string& path) {
  const DescriptorPtr file = open_descriptor(path, path);
  return std::make_shared<FileSpan>(path, file, file->status(), std::filesystem::absolute(path));
}

SpanPtr adopt_file(int descriptor, std::string label) {
  const auto file = std::make_shared<Descriptor>(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), label);
  return std::make_shared<FileSpan>(std::move(label), file, file->status(), "");
}

std::optional<FilePlace> place_in_file(const Span& span) {
  const auto [root, offset] = span.origin();
  const auto* file = dynamic_cast<const FileSpan*>(static_cast<const Span*>(root));
  return file != nullptr ? file->place(offset) : std::nullopt;
}

SpanPtr reopen_file(const FilePlace& place) {
  static std::mutex mutex;
  static std::map<std::tuple<std::string, std::uint64_t, std::int64_t>, std::weak_ptr<const Span>> opened;
  const std::scoped_lock lock(mutex);
  std::weak_ptr<const Span>& shared = opened[{place.path, place.file_size, place.modified}];
  if (SpanPtr file = shared.lock()) return file;
  SpanPtr file = open_file(place.path);
  const std::optional<FilePlace> now = place_in_file(*file);
  if (!now || now->file_size != place.file_size || now->modified != place.modified) {
    fail_input(place.path, ": the file has changed since its tensors were opened; open it again");
  }
  shared = file;
  return file;
}

}  // namespace tf
