#include "io/mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <utility>

namespace tf {
namespace {

#ifdef MAP_POPULATE
constexpr int kPrefault = MAP_POPULATE;
#else
constexpr int kPrefault = 0;
#endif

// SIGBUS is delivered to the thread that faulted, so the handler needs only that thread's windows.
thread_local MappedWindow* innermost = nullptr;
struct sigaction previous_action;
std::atomic<bool> was_installed = false;

}  // namespace

MappedWindow::MappedWindow(int descriptor, std::uint64_t offset, std::size_t size)
    : lead_(offset % sysconf(_SC_PAGESIZE)), length_(lead_ + size), outer_(innermost) {
  install_handler();
  void* start = mmap(nullptr, length_, PROT_READ, MAP_SHARED | kPrefault, descriptor,
                     static_cast<off_t>(offset - lead_));
  if (start == MAP_FAILED) return;
  start_ = static_cast<std::byte*>(start);
  innermost = this;
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

MappedWindow::~MappedWindow() {
  innermost = outer_;
  if (mapped()) munmap(start_, length_);
}

void MappedWindow::install_handler() {
  // Others replace the handler at any time, as faulthandler and PyTorch's DataLoader workers do.
  struct sigaction ours = {};
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  struct sigaction displaced = {};
  if (sigaction(SIGBUS, &ours, &displaced) != 0 || displaced.sa_sigaction == on_bus_error) return;
  // One that replaced ours may hand a fault back to it, so it gets one try.
  if (was_installed.exchange(true)) displaced.sa_flags |= static_cast<int>(SA_RESETHAND);
  previous_action = displaced;
}

void MappedWindow::on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  const auto* address = static_cast<const std::byte*>(info->si_addr);
  for (MappedWindow* window = innermost; window != nullptr; window = window->outer_) {
    if (address < window->start_ || address >= window->start_ + window->length_) continue;
    window->faulted_ = 1;
    constexpr int kZeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(window->start_, window->length_, PROT_READ, kZeros, -1, 0) != MAP_FAILED) return;
  }
  // Not ours: let whoever was there before have it.
  const struct sigaction next = std::exchange(previous_action, {});
  sigaction(SIGBUS, &next, nullptr);
  (void)raise(signal);
}

}  // namespace tf
