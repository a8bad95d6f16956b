// Each thread's context. context.hpp has the idea.
#include "context.hpp"

#include "system/system.hpp"

namespace wick::cpu {

namespace {

thread_local Context* own_context = nullptr;

void delete_context(void* context) {
  own_context = nullptr;
  delete static_cast<Context*>(context);
}

}  // namespace

// A `thread_local Context` would be destroyed too early: the destructor of a global, or of another
// thread_local, may still run an op. So the context is deleted only after those have gone.
Context& Context::of_this_thread() {
  if (own_context != nullptr) return *own_context;

  // The OS commits a page only when it is first touched, so the unused stack costs nothing.
  constexpr int64_t kStackBytes = 8 << 20;
  Context made(/*is_real_time=*/false);
  made.reserve(kStackBytes / sizeof(CacheLine));
  own_context = new Context(std::move(made));

  os::after_thread_exit<delete_context>(own_context);
  return *own_context;
}

// Programs are created and destroyed with plans, so a thread's context clears this cache when it
// grows too large. A real-time context never does: it sees only its own plan's programs, and all of
// them in the first run.
std::span<const Pass> Context::passes_for(const Instruction& instruction) {
  const std::pair key(instruction.program->id(), small_operands(instruction));
  if (const auto found = passes_.find(key); found != passes_.end()) return found->second;
  if (passes_.size() >= 1024 && !is_real_time_) passes_.clear();
  return passes_.emplace(key, passes_of(*instruction.program, key.second)).first->second;
}

}  // namespace wick::cpu
