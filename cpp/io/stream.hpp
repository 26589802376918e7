#pragma once

#include <functional>
#include <string>

#include "base/buffer.hpp"
#include "io/span.hpp"

namespace tf {

/// Reads a file or a pipe from front to back, through a buffer.
///
/// A `Cursor` needs to know where the data ends. This does not, and it waits only for the bytes asked for.
class Stream {
 public:
  /// Fills the start of a buffer with what has arrived and returns its size, which is 0 only at the end.
  using Pipe = std::function<std::size_t(MutableBytes)>;

  Stream() = default;
  Stream(const SpanPtr& file, std::uint64_t offset) { seek(file, offset); }
  Stream(Pipe pipe, std::string label) : pipe_(std::move(pipe)), label_(std::move(label)) {}

  /// Null for a pipe.
  const SpanPtr& file() const { return file_; }
  const std::string& label() const { return file_ ? file_->label() : label_; }
  std::uint64_t offset() const { return buffer_offset_ + begin_; }

  /// Goes to a place in a file, and keeps what is buffered if the place lies in it.
  void seek(const SpanPtr& file, std::uint64_t offset);
  /// All that is buffered, which is at least `count` bytes unless the data ends. Valid until the next peek.
  std::string_view peek(std::size_t count) {
    if (end_ - begin_ < count) fill(count);
    return as_text({buffer_.data() + begin_, end_ - begin_});
  }
  /// The byte that is `distance` ahead, or -1 past the end.
  int at(std::size_t distance) {
    const std::string_view ahead = peek(distance + 1);
    return distance < ahead.size() ? static_cast<unsigned char>(ahead[distance]) : -1;
  }
  /// How far ahead the next `byte` is, or npos if the data ends or `most` bytes pass without one.
  std::size_t find(char byte, std::size_t most);
  /// In a pipe, only bytes that have been peeked at can be skipped.
  void skip(std::uint64_t count);

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    fail_input(label(), ", offset ", offset(), ": ", parts...);
  }

 private:
  void fill(std::size_t count);
  void make_room(std::size_t count);

  SpanPtr file_;
  Pipe pipe_;
  bool pipe_ended_ = false;
  std::string label_;
  Buffer buffer_;
  std::uint64_t buffer_offset_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t read_ahead_ = 0;
};

}  // namespace tf
