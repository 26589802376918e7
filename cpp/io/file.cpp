#include "io/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <mutex>

#include "base/environment.hpp"
#include "io/mapping.hpp"

namespace tf {
namespace {

// Below this a read is cheaper than setting up and tearing down a mapping.
constexpr std::size_t kSmallestMapping = 256 * KiB;
// A folder may hold more files than a process may keep open; the rest are reopened for each read.
constexpr int kMostKeptOpen = 400;
std::atomic<int> open_descriptors = 0;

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

class FileStorage final : public Storage {
 public:
  FileStorage(std::string label, const DescriptorPtr& descriptor, const struct stat& status, std::string path)
      : Storage(std::move(label), status.st_size), opened_(status), path_(std::move(path)) {
    if (!S_ISREG(status.st_mode)) fail_input(this->label(), ": not a regular file");
    if (path_.empty() || open_descriptors <= kMostKeptOpen) kept_ = descriptor;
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
    if (!may_map_ || size < kSmallestMapping || !visit_mapped(offset, size, visitor)) {
      Storage::visit(offset, size, visitor);
    }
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

 private:
  DescriptorPtr descriptor() const { return kept_ ? kept_ : open_descriptor(path_, label()); }

  bool visit_mapped(std::uint64_t offset, std::size_t size, const Visitor& visitor) const {
    const DescriptorPtr file = descriptor();
    const MappedWindow window(file->number(), offset, size);
    if (!window.mapped()) return false;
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
  mutable std::mutex mutex_;
  mutable std::shared_ptr<void> private_mapping_;
};

}  // namespace

StoragePtr open_file(const std::string& path) {
  const DescriptorPtr file = open_descriptor(path, path);
  return std::make_shared<FileStorage>(path, file, file->status(), std::filesystem::absolute(path));
}

StoragePtr adopt_file(int descriptor, std::string label) {
  const auto file = std::make_shared<Descriptor>(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), label);
  return std::make_shared<FileStorage>(std::move(label), file, file->status(), "");
}

}  // namespace tf
