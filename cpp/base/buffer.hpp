#pragma once

#include <cstdlib>
#include <memory>

#include "base/bytes.hpp"

namespace tf {

/// Uninitialised memory aligned to a cache line, on huge pages when it is large.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t size);

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return size_; }

 private:
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };
  std::unique_ptr<std::byte, Free> data_;
  std::size_t size_ = 0;
};

/// A buffer on loan from the current thread, so that piece after piece reuses the same warm memory.
class Scratch {
 public:
  explicit Scratch(std::size_t size);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::byte* data() const { return data_; }
  char* chars() const { return reinterpret_cast<char*>(data_); }
  MutableBytes bytes() const { return {data_, size_}; }

  /// Frees the large buffers that this thread is not using.
  static void trim();

 private:
  std::byte* data_;
  std::size_t size_;
};

}  // namespace tf
