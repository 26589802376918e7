#pragma once

#include <cstddef>
#include <functional>

namespace tf {

/// How many threads the calling thread's work may use; 0 restores the default. Returns the old setting.
unsigned set_thread_count(unsigned count);
unsigned thread_count();

/// Installs the function through which the host interrupts long work, by throwing.
void set_interrupt_check(void (*check)());

/// Runs the interrupt check if it is due. Cheap, and does nothing on a worker thread.
void poll_interrupt();

/// Calls `task(0) ... task(count - 1)`, started in that order, on a pool that includes the caller.
///
/// The pool lives for this call alone: nothing is shared between callers or left over across a fork.
/// After a failure no further task starts, and the failure with the lowest index is rethrown.
/// `between` runs on the calling thread after each of its tasks.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& task,
                  const std::function<void()>& between = {});

}  // namespace tf
