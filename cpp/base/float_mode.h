// Denormals make Adam's decaying moments many times slower, so native calls flush them to zero.
#pragma once

#include <cstdint>

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#endif

namespace pgcore {

// Sets this thread's floating-point control word for a scope.
class FloatMode {
 public:
  explicit FloatMode(std::uint64_t mode) : before_(current()) { set(mode); }
  ~FloatMode() { set(before_); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

  static std::uint64_t flushing() { return current() | kFlushBits; }

#if defined(__x86_64__) || defined(_M_X64)
  static std::uint64_t current() { return _mm_getcsr(); }

 private:
  static constexpr std::uint64_t kFlushBits = 0x8040;
  static void set(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
  static std::uint64_t current() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }

 private:
  static constexpr std::uint64_t kFlushBits = 1U << 24;
  static void set(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

  std::uint64_t before_;
};

}  // namespace pgcore
