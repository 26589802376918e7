#include "io/stream.hpp"

#include <algorithm>

#include "base/parallel.hpp"

namespace tf {
namespace {

// Reads double in size while they follow each other, and start small again after a jump.
constexpr std::size_t kLeastRead = 4 * KiB;
constexpr std::size_t kMostRead = 256 * KiB;

}  // namespace

void Stream::seek(const SpanPtr& file, std::uint64_t offset) {
  if (offset > file->size()) {
    fail_input(file->label(), ": offset ", offset, " lies past the end of the data (", file->size(),
               " bytes); the file may be cut off");
  }
  const bool follows = file == file_ && offset >= buffer_offset_;
  if (follows && offset - buffer_offset_ <= end_) {
    begin_ = offset - buffer_offset_;
    return;
  }
  if (!follows || offset - buffer_offset_ - end_ > kLeastRead) read_ahead_ = 0;
  file_ = file;
  buffer_offset_ = offset;
  begin_ = end_ = 0;
}

std::size_t Stream::find(char byte, std::size_t most) {
  for (std::size_t searched = 0; searched < most;) {
    const std::string_view ahead = peek(searched + 1).substr(0, most);
    const std::size_t found = ahead.find(byte, searched);
    if (found != std::string_view::npos || ahead.size() == searched) return found;
    searched = ahead.size();
  }
  return std::string_view::npos;
}

void Stream::skip(std::uint64_t count) {
  if (count <= end_ - begin_) {
    begin_ += count;
  } else {
    seek(file_, offset() + count);
  }
}

void Stream::fill(std::size_t count) {
  poll_interrupt();
  if (file_) {
    read_ahead_ = std::clamp(2 * read_ahead_, kLeastRead, kMostRead);
    const std::uint64_t position = buffer_offset_ + end_;
    const std::size_t size =
        std::min<std::uint64_t>(std::max(count - (end_ - begin_), read_ahead_), file_->size() - position);
    if (size == 0) return;
    make_room(size);
    file_->read(position, {buffer_.data() + end_, size});
    end_ += size;
  }
  // The buffer grows with what arrives, not with what a damaged count asks for.
  while (pipe_ && !pipe_ended_ && end_ - begin_ < count) {
    make_room(kMostRead);
    const std::size_t arrived = pipe_({buffer_.data() + end_, kMostRead});
    pipe_ended_ = arrived == 0;
    end_ += arrived;
  }
}

void Stream::make_room(std::size_t count) {
  if (end_ + count <= buffer_.size()) return;
  const std::size_t kept = end_ - begin_;
  const std::byte* from = buffer_.data() + begin_;
  if (kept + count > buffer_.size()) {
    Buffer larger(std::max(2 * buffer_.size(), kept + count));
    std::copy_n(from, kept, larger.data());
    buffer_ = std::move(larger);
  } else {
    std::memmove(buffer_.data(), from, kept);
  }
  buffer_offset_ += std::exchange(begin_, 0);
  end_ = kept;
}

}  // namespace tf
