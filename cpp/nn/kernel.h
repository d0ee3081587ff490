// The register-blocked product behind every dense layer, forward and backward.
#pragma once

#include "base/simd.h"

namespace pgcore {

// C(row, column) = sum over k < depth of A(row, k) * B(k, column). A is broadcast one element at
// a time, so it may have any strides; B is loaded in whole vectors, past `columns` if need be.
struct Product {
  const float* a;
  size_t a_row_stride;
  size_t a_depth_stride;
  const float* b;
  size_t b_stride;
  size_t rows;
  size_t columns;
  size_t depth;
};

namespace kernel {

inline constexpr size_t kRegisters = kLanes == 16 || XSIMD_WITH_NEON64 ? 32 : 16;

template <size_t Rows, size_t Vectors, class Epilogue>
XSIMD_INLINE void block(const Product& p, size_t row, size_t column, const Epilogue& epilogue) {
  std::array<Vec, Rows * Vectors> sums;
  PGCORE_UNROLL
  for (size_t i = 0; i < Rows * Vectors; ++i) sums[i] = Vec(0.0F);
  const float* a = p.a + row * p.a_row_stride;
  const float* b = p.b + column;
  for (size_t k = p.depth; k > 0; --k, a += p.a_depth_stride, b += p.b_stride) {
    PGCORE_UNROLL
    for (size_t r = 0; r < Rows; ++r) {
      const Vec scalar(a[r * p.a_row_stride]);
      PGCORE_UNROLL
      for (size_t v = 0; v < Vectors; ++v) {
        sums[r * Vectors + v] = xsimd::fma(scalar, load(b + v * kLanes), sums[r * Vectors + v]);
      }
    }
  }
  PGCORE_UNROLL
  for (size_t i = 0; i < Rows * Vectors; ++i) {
    epilogue(row + i / Vectors, column + i % Vectors * kLanes, sums[i]);
  }
}

template <size_t Rows, size_t Vectors, class Epilogue>
XSIMD_INLINE void across(const Product& p, size_t row, size_t column, const Epilogue& epilogue) {
  for (; column + (Vectors - 1) * kLanes < p.columns; column += Vectors * kLanes) {
    block<Rows, Vectors>(p, row, column, epilogue);
  }
  if constexpr (Vectors > 1) across<Rows, Vectors / 2>(p, row, column, epilogue);
}

// Fewer rows take more vectors, so that enough sums are in flight to hide the FMA's latency.
template <size_t Rows, class Epilogue>
void down(const Product p, size_t row, const Epilogue epilogue) {
  constexpr size_t kVectors = std::max(8 / Rows, kRegisters / 8);
  for (; row + Rows <= p.rows; row += Rows) across<Rows, kVectors>(p, row, 0, epilogue);
  if constexpr (Rows > 1) {
    if (row < p.rows) down<(Rows > 2 ? Rows - 2 : 1)>(p, row, epilogue);
  }
}

}  // namespace kernel

// Calls epilogue(row, column, sums) for each vector of C, while it is still in a register.
template <class Epilogue>
XSIMD_INLINE void multiply(const Product& product, const Epilogue& epilogue) {
  kernel::down<6>(product, 0, epilogue);
}

// out[i][j] += dot(left row i, right row j) over two tiles. This is the weight gradient of a layer
// with too few outputs to fill a vector. `left` has whole groups of kLanes rows.
inline void add_row_dots(const float* left, size_t left_rows, const float* right, size_t right_rows,
                         size_t count, float* out) {
  for (size_t i = 0; i < left_rows; i += kLanes) {
    for (size_t j = 0; j < right_rows; ++j) {
      std::array<Vec, kLanes> sums;
      PGCORE_UNROLL
      for (size_t r = 0; r < kLanes; ++r) sums[r] = Vec(0.0F);
      const float* column = left + i * kTile;
      for (size_t s = 0; s < count; s += kLanes, column += kLanes) {
        const Vec factor = load(right + j * kTile + s);
        PGCORE_UNROLL
        for (size_t r = 0; r < kLanes; ++r) {
          sums[r] = xsimd::fma(load(column + r * kTile), factor, sums[r]);
        }
      }
      // Not xsimd::haddp, whose lanes come in another order under AVX-512.
      PGCORE_UNROLL
      for (size_t r = 0; r < kLanes; ++r) {
        if (i + r < left_rows) out[(i + r) * right_rows + j] += xsimd::reduce_add(sums[r]);
      }
    }
  }
}

}  // namespace pgcore
