#include "io/output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

namespace tf {

void Output::reserve([[maybe_unused]] std::uint64_t size) const {
#ifdef __linux__
  if (size < MiB || fallocate(descriptor_, 0, 0, static_cast<off_t>(size)) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) {
    fail_system(errno, "cannot write ", size, " bytes to ", label_);
  }
#endif
}

void Output::reserve_about(std::uint64_t size) const {
  try {
    reserve(size);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the writes will tell if there is really no room.
  }
}

void Output::truncate(std::uint64_t size) const {
  if (ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail_system(errno, "cannot write ", label_);
}

void Output::write(std::uint64_t offset, Bytes bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t written =
        pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) fail_system(written < 0 ? errno : EIO, "cannot write ", label_);
    done += written;
  }
#ifdef SYNC_FILE_RANGE_WRITE
  if (will_be_flushed_ && bytes.size() >= 256 * KiB) {
    sync_file_range(descriptor_, static_cast<off_t>(offset), std::ssize(bytes), SYNC_FILE_RANGE_WRITE);
  }
#endif
}

bool exchange_paths([[maybe_unused]] const std::string& first, [[maybe_unused]] const std::string& second) {
#ifdef RENAME_EXCHANGE
  return renameat2(AT_FDCWD, first.c_str(), AT_FDCWD, second.c_str(), RENAME_EXCHANGE) == 0;
#else
  return false;
#endif
}

}  // namespace tf
