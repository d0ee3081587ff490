// Products whose epilogue is an activation, or the chain rule through one.
#pragma once

#include "base/fast_math.h"
#include "nn/kernel.h"

namespace pgcore {

enum class Activation : std::uint8_t { kIdentity, kTanh, kRelu };

template <Activation Kind>
struct Activate {
  float* out;
  size_t stride;
  bool add;

  XSIMD_INLINE void operator()(size_t row, size_t column, Vec sum) const {
    float* to = out + row * stride + column;
    if (add) sum += load(to);
    if constexpr (Kind == Activation::kTanh) sum = fast_tanh(sum);
    if constexpr (Kind == Activation::kRelu) sum = xsimd::max(sum, Vec(0.0F));
    store(to, sum);
  }
};

// An activation's slope follows from its output.
template <Activation Kind>
struct Chain {
  float* out;
  const float* activated;
  bool add;

  XSIMD_INLINE void operator()(size_t row, size_t column, Vec sum) const {
    const size_t at = row * kTile + column;
    if (add) sum += load(out + at);
    const Vec y = load(activated + at);
    if constexpr (Kind == Activation::kTanh) {
      store(out + at, sum * xsimd::fnma(y, y, Vec(1.0F)));
    } else {
      store(out + at, sum & xsimd::bitwise_cast(y > Vec(0.0F)));
    }
  }
};

// out = activation(product, plus what `out` holds if `add`).
inline void activate(const Product& product, Activation kind, float* out, size_t stride, bool add) {
  if (kind == Activation::kTanh) {
    multiply(product, Activate<Activation::kTanh>{out, stride, add});
  } else if (kind == Activation::kRelu) {
    multiply(product, Activate<Activation::kRelu>{out, stride, add});
  } else {
    multiply(product, Activate<Activation::kIdentity>{out, stride, add});
  }
}

// out = (product, plus what `out` holds if `add`) * the slope of the activation at `activated`.
inline void chain(const Product& product, Activation kind, const float* activated, float* out,
                  bool add) {
  if (kind == Activation::kTanh) {
    multiply(product, Chain<Activation::kTanh>{out, activated, add});
  } else if (kind == Activation::kRelu) {
    multiply(product, Chain<Activation::kRelu>{out, activated, add});
  } else {
    activate(product, kind, out, kTile, add);
  }
}

}  // namespace pgcore
