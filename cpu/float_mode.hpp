// FloatMode: the floating-point settings that kernels run under, whatever the host program chose.
//
// A program may turn on *traps*, so that 0 / 0 or an overflow kills it with SIGFPE. Kernels cause
// such exceptions on purpose: a vector's lanes past the end of a row hold arbitrary values, and
// softmax relies on e^-inf = 0. So traps are off while a kernel runs.
//
// On some processors, arithmetic on *subnormal* numbers, those below about 1e-38, is a hundred
// times slower than usual. An audio filter's state decays into that range during silence, so
// real-time code flushes subnormals to zero.
//
// Both settings are bits of a per-thread control register, which is slow to write. So FloatMode
// writes the register only if it has to change, and restores it afterwards.
#pragma once

#include <cstdint>

namespace wick::cpu {

class [[nodiscard]] FloatMode {
 public:
  enum class Subnormals : std::uint8_t { as_the_caller_chose, flushed };

  explicit FloatMode(Subnormals subnormals = Subnormals::as_the_caller_chose) {
    const Bits wanted = without_traps(callers_) | (subnormals == Subnormals::flushed ? kFlush : 0);
    is_changed_ = wanted != callers_;
    if (is_changed_) set(wanted);
  }
  ~FloatMode() {
    if (is_changed_) set(callers_);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

  // The whole register, which also has the rounding mode.
  using Bits = std::uint64_t;

#ifdef __x86_64__  // MXCSR
  static constexpr Bits kFlush = 0x8040;
  static Bits without_traps(Bits bits) { return bits | 0x1F80; }
  static Bits get() { return __builtin_ia32_stmxcsr(); }
  static void set(Bits bits) { __builtin_ia32_ldmxcsr(bits); }
#elif defined(__aarch64__)  // FPCR
  static constexpr Bits kFlush = 1 << 24;
  static Bits without_traps(Bits bits) { return bits & ~Bits{0x9F00}; }
  static Bits get() {
    Bits bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set(Bits bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else                       // other processors keep the caller's settings
  static constexpr Bits kFlush = 0;
  static Bits without_traps(Bits bits) { return bits; }
  static Bits get() { return 0; }
  static void set(Bits /*bits*/) {}
#endif

 private:
  Bits callers_ = get();
  bool is_changed_;
};

}  // namespace wick::cpu
