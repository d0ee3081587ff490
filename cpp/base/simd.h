// Vector types, and the few operations that xsimd lacks.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <xsimd/xsimd.hpp>

static_assert(XSIMD_VERSION_MAJOR == 14 && XSIMD_VERSION_MINOR == 1,
              "pgcore is tested with xsimd 14.1, which comes with pythran 0.19");

// Arrays of vectors stay in registers only if the loops over them are unrolled in full.
#ifdef __GNUC__
#define PGCORE_UNROLL _Pragma("GCC unroll 32")
#else
#define PGCORE_UNROLL
#endif

namespace pgcore {

using std::size_t;
using Vec = xsimd::batch<float>;
using Mask = Vec::batch_bool_type;
using IntVec = xsimd::batch<std::int32_t>;
using Bits = xsimd::batch<std::uint32_t>;

inline constexpr size_t kLanes = Vec::size;
// Floats in a cache line, and in the widest vector. Layouts pad to it on every instruction set.
inline constexpr size_t kLine = 16;
// Samples that go through a network together. A tile is (rows, kTile): one lane for each sample.
inline constexpr size_t kTile = 64;
using TileRow = std::array<float, kTile>;

constexpr size_t ceil_div(size_t n, size_t by) { return (n + by - 1) / by; }
constexpr size_t round_up(size_t n, size_t to) { return ceil_div(n, to) * to; }

template <class T>
XSIMD_INLINE xsimd::batch<T> load(const T* from) {
  return xsimd::batch<T>::load_unaligned(from);
}

template <class T>
XSIMD_INLINE void store(T* to, xsimd::batch<T> value) {
#if defined(__GNUC__) && !defined(__clang__)
  // An intrinsic's store may alias anything, so every pointer and size is reloaded after it.
  typedef T Unaligned __attribute__((vector_size(sizeof(value)), aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = std::bit_cast<Unaligned>(value.data);
#else
  value.store_unaligned(to);
#endif
}

// Stores min(count, kLanes) lanes, for memory whose neighbours belong to someone else.
XSIMD_INLINE void store_first(float* to, Vec value, size_t count) {
  if (count >= kLanes) {
    store(to, value);
    return;
  }
  std::array<float, kLanes> lanes;
  store(lanes.data(), value);
  for (size_t i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = lanes[i];
  }
}

XSIMD_INLINE Mask first_lanes(size_t count) {
  static constexpr std::array<float, kLine> kIndex{0, 1, 2,  3,  4,  5,  6,  7,
                                                   8, 9, 10, 11, 12, 13, 14, 15};
  return load(kIndex.data()) < Vec(static_cast<float>(static_cast<int>(std::min(count, kLanes))));
}

XSIMD_INLINE Mask has_bits(IntVec flags, std::int32_t bits) {
  return xsimd::batch_bool_cast<float>((flags & IntVec(bits)) != IntVec(0));
}

// Calls visit(i) for each i < count whose flags have one of `bits`. Few are expected to.
template <class Visit>
XSIMD_INLINE void for_each_flagged(const std::int32_t* flags, size_t count, std::int32_t bits,
                                   Visit visit) {
  for (size_t first = 0; first < count; first += 64) {
    const size_t size = std::min<size_t>(64, count - first);
    std::uint64_t found = 0;
    for (size_t i = 0; i < size; i += kLanes) {
      found |= has_bits(load(flags + first + i), bits).mask() << i;
    }
    for (found &= ~std::uint64_t{0} >> (64 - size); found != 0; found &= found - 1) {
      visit(first + static_cast<size_t>(std::countr_zero(found)));
    }
  }
}

XSIMD_INLINE IntVec where(Mask mask, IntVec yes, IntVec no) {
  return xsimd::select(xsimd::batch_bool_cast<std::int32_t>(mask), yes, no);
}

XSIMD_INLINE Vec where(Mask mask, Vec yes, Vec no) { return xsimd::select(mask, yes, no); }

XSIMD_INLINE Vec clamp(Vec x, float low, float high) {
  return xsimd::min(xsimd::max(x, Vec(low)), Vec(high));
}

// to[c][r] = row(r)[c], in whole squares of kLanes. Rows past `rows` count as zeros.
template <class RowAt>
XSIMD_INLINE void transpose(RowAt row, size_t rows, size_t columns, float* to, size_t to_stride) {
  for (size_t r = 0; r < rows; r += kLanes) {
    for (size_t c = 0; c < columns; c += kLanes) {
      std::array<Vec, kLanes> square;
      for (size_t i = 0; i < kLanes; ++i) {
        square[i] = r + i < rows ? load(row(r + i) + c) : Vec(0.0F);
      }
      xsimd::transpose(square.data(), square.data() + kLanes);
      for (size_t i = 0; i < kLanes; ++i) store(to + (c + i) * to_stride + r, square[i]);
    }
  }
}

}  // namespace pgcore
