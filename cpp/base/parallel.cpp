#include "base/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/buffer.hpp"
#include "base/cpu_quota.hpp"

namespace tf {
namespace {

// Past this, one file's page cache is the bottleneck and more threads only cost memory.
constexpr unsigned kMostDefaultThreads = 8;
constexpr unsigned kMostThreads = 32;
constexpr auto kPollInterval = std::chrono::milliseconds(40);

std::atomic<void (*)()> interrupt_check = nullptr;
thread_local unsigned chosen_threads = 0;
thread_local bool is_worker = false;

unsigned usable_cores() {
#ifdef CPU_COUNT
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::thread::hardware_concurrency();
}

class Pool {
 public:
  Pool(std::size_t count, const std::function<void(std::size_t)>& task) : count_(count), task_(task) {}

  void work(const std::function<void()>& between) {
    while (!stopped_) {
      const std::size_t index = next_++;
      if (index >= count_) return;
      try {
        task_(index);
        if (between) between();
        poll_interrupt();
      } catch (...) {
        record_failure(index);
      }
    }
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void record_failure(std::size_t index) {
    stopped_ = true;
    const std::scoped_lock lock(mutex_);
    if (failure_ && failed_index_ < index) return;
    failure_ = std::current_exception();
    failed_index_ = index;
  }

  std::size_t count_;
  const std::function<void(std::size_t)>& task_;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  std::exception_ptr failure_;
  std::size_t failed_index_ = 0;
};

}  // namespace

unsigned set_thread_count(unsigned count) {
  return std::exchange(chosen_threads, std::min(count, kMostThreads));
}

unsigned thread_count() {
  if (chosen_threads != 0) return chosen_threads;
  static const unsigned most = std::min(cpu_quota().value_or(kMostDefaultThreads), kMostDefaultThreads);
  return std::clamp(usable_cores(), 1U, most);
}

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void poll_interrupt() {
  thread_local std::chrono::steady_clock::time_point due;
  const auto check = interrupt_check.load();
  if (is_worker || check == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < due) return;
  due = now + kPollInterval;
  check();
}

void parallel_for(std::size_t count, const std::function<void(std::size_t)>& task,
                  const std::function<void()>& between) {
  Pool pool(count, task);
  const std::size_t threads = is_worker || count < 2 ? 1 : std::min<std::size_t>(thread_count(), count);
  std::vector<std::thread> workers;
  workers.reserve(threads);
  for (std::size_t i = 1; i < threads; ++i) {
    try {
      workers.emplace_back([&pool] {
        is_worker = true;
        pool.work({});
      });
    } catch (const std::system_error&) {
      break;  // The system is out of threads; those that started do all the work.
    }
  }
  pool.work(between);
  for (auto& worker : workers) worker.join();
  Scratch::trim();
  pool.rethrow();
}

}  // namespace tf
