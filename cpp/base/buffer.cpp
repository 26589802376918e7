#include "base/buffer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <vector>

namespace tf {
namespace {

constexpr std::size_t kHugePage = 2 * MiB;

// Loans nest like the calls that take them, so the pool is a stack.
struct ScratchStack {
  std::vector<Buffer> buffers;
  std::size_t on_loan = 0;
};
thread_local ScratchStack scratch_stack;

}  // namespace

Buffer::Buffer(std::size_t size) : size_(size) {
  const bool huge = size >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : 64, std::max<std::size_t>(size, 1)) != 0) {
    fail_system(ENOMEM, "cannot allocate ", size, " bytes");
  }
#ifdef MADV_HUGEPAGE
  if (huge) madvise(memory, size, MADV_HUGEPAGE);
#endif
  data_.reset(static_cast<std::byte*>(memory));
}

Scratch::Scratch(std::size_t size) : size_(size) {
  auto& [buffers, on_loan] = scratch_stack;
  if (on_loan == buffers.size()) buffers.emplace_back();
  Buffer& buffer = buffers[on_loan];
  if (buffer.data() == nullptr || buffer.size() < size) {
    buffer = Buffer();
    buffer = Buffer(size);
  }
  data_ = buffer.data();
  ++on_loan;
}

Scratch::~Scratch() { --scratch_stack.on_loan; }

void Scratch::trim() {
  auto& [buffers, on_loan] = scratch_stack;
  for (std::size_t i = on_loan; i < buffers.size(); ++i) {
    if (buffers[i].size() > kHugePage) buffers[i] = Buffer();
  }
}

}  // namespace tf
