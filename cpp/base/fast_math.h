// Minimax fits for the functions on the hottest paths. xsimd's own handle every special case,
// which these callers never meet, at two to three times the cost.
#pragma once

#include <numbers>

#include "base/simd.h"

namespace pgcore {

// Horner's rule, with the constant term first.
template <class... Rest>
XSIMD_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return {first};
  } else {
    return xsimd::fma(polynomial(x, rest...), x, Vec(first));
  }
}

// Within 5e-7 of tanh.
XSIMD_INLINE Vec fast_tanh(Vec x) {
  x = clamp(x, -7.9F, 7.9F);
  const Vec square = x * x;
  const Vec above =
      polynomial(square, 1.18049728e+06F, 1.51439356e+05F, 3.71435964e+03F, 1.87255918e+01F);
  Vec below = square + 4.06027927e+02F;
  for (const float term : {3.13548162e+04F, 5.61955277e+05F, 1.20174317e+06F}) {
    below = xsimd::fma(below, square, Vec(term));
  }
  return x * (1.76792235e-02F + above / below);
}

// exp(x) for x <= 0. It is exactly 1 at 0, and exactly 0 below -88.
XSIMD_INLINE Vec exp_of_negative(Vec x) {
  constexpr float kRounder =
      0x1.8p23F + 127;  // a sum with it has a biased exponent in its low bits
  const Vec power = xsimd::max(x * std::numbers::log2e_v<float>, Vec(-127.0F));
  const Vec rounded = power + kRounder;
  const Vec scale = xsimd::bitwise_cast<float>(xsimd::bitwise_cast<std::int32_t>(rounded) << 23);
  return scale * polynomial(power - (rounded - kRounder), 1.0F, 6.93146978e-01F, 2.40222420e-01F,
                            5.55073377e-02F, 9.67151753e-03F, 1.32647352e-03F);
}

// log(x) for finite, normal x > 0. It is exactly 0 at 1.
XSIMD_INLINE Vec log_of_positive(Vec x) {
  const IntVec bits = xsimd::bitwise_cast<std::int32_t>(x);
  const IntVec exponent = (bits - 0x3f3504f3) >> 23;  // leaves a factor in [sqrt(1/2), sqrt(2))
  const Vec z = xsimd::bitwise_cast<float>(bits - (exponent << 23)) - 1.0F;
  const Vec ratio =
      polynomial(z, 9.99999918e-01F, -5.00003443e-01F, 3.33356083e-01F, -2.49715570e-01F,
                 1.98842201e-01F, -1.72124567e-01F, 1.63382866e-01F, -1.03787839e-01F);
  return xsimd::fma(z, ratio, xsimd::to_float(exponent) * std::numbers::ln2_v<float>);
}

}  // namespace pgcore
