#pragma once

#include <csignal>

#include "base/bytes.hpp"

namespace tf {

/// A short-lived, read-only mapping of part of a file, for use by the thread that made it.
///
/// Touching a page that the file no longer has raises SIGBUS. Here it gives zeros and sets `faulted()`.
class MappedWindow {
 public:
  MappedWindow(int descriptor, std::uint64_t offset, std::size_t size);
  ~MappedWindow();
  MappedWindow(const MappedWindow&) = delete;
  MappedWindow& operator=(const MappedWindow&) = delete;

  /// False where the file system or an address-space limit refuses the mapping.
  bool mapped() const { return start_ != nullptr; }
  bool faulted() const { return faulted_ != 0; }
  Bytes bytes() const { return {start_ + lead_, length_ - lead_}; }

 private:
  static void install_handler();
  static void on_bus_error(int signal, siginfo_t* info, void* context);

  std::byte* start_ = nullptr;
  std::size_t lead_;
  std::size_t length_;
  MappedWindow* outer_;
  volatile std::sig_atomic_t faulted_ = 0;
};

}  // namespace tf
