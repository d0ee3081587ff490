// Gradient ascent with Adam or SGD.
#pragma once

#include <cmath>
#include <utility>

#include "base/state.h"

namespace pgcore {

class Optimizer {
 public:
  // No working network has a weight this large, and products of two stay finite.
  static constexpr float kMaxWeight = 1e12F;

  // `parameters` start on a cache line, and are followed by a line of zeros.
  Optimizer(std::span<float> parameters, bool adam)
      : parameters_(parameters),
        mean_(adam ? parameters.size() : 0),
        square_(mean_.size()),
        saved_(parameters.size() + 2 * mean_.size()) {}

  // undo() takes the weights and the optimiser back to the last remember().
  void remember() {
    float* to = saved_.data();
    for (const std::span<float> from : arrays()) to = std::ranges::copy(from, to).out;
    saved_steps_ = steps_;
  }
  void undo() {
    const float* from = saved_.data();
    for (const std::span<float> to : arrays()) {
      std::copy_n(std::exchange(from, from + to.size()), to.size(), to.data());
    }
    steps_ = saved_steps_;
  }

  // Opens a step, which apply() then carries out on ranges, from any thread. The gradient is
  // multiplied by `clip` first.
  void begin_step(double rate, double clip, float epsilon) {
    clip_ = static_cast<float>(clip);
    epsilon_ = epsilon;
    steps_ += 1;
    if (mean_.size() > 0) {
      rate /= 1 - std::pow(kBeta1, steps_);
      square_correction_ = static_cast<float>(1 / (1 - std::pow(kBeta2, steps_)));
    }
    rate_ = static_cast<float>(rate);
  }

  // False if a weight has diverged. `begin` is a multiple of kLine.
  bool apply(const float* gradient, size_t begin, size_t end) const {
    const Vec clip(clip_);
    const Vec rate(rate_);
    const Vec correction(square_correction_);
    const Vec epsilon(epsilon_);
    float* parameters = parameters_.data();
    float* means = mean_.data();
    float* squares = square_.data();
    const bool adam = mean_.size() > 0;
    Mask sound(true);
    for (size_t i = begin; i < end; i += kLanes) {
      Vec step = clip * load(gradient + i);
      if (adam) {
        const Vec mean = blend(load(means + i), step, kBeta1);
        const Vec square = blend(load(squares + i), step * step, kBeta2);
        store(means + i, mean);
        store(squares + i, square);
        step = mean / (xsimd::sqrt(square * correction) + epsilon);
      }
      const Vec moved = xsimd::fma(rate, step, load(parameters + i));
      store(parameters + i, moved);
      sound = sound & (xsimd::abs(moved) < Vec(kMaxWeight));
    }
    return xsimd::all(sound);
  }

  void list_state(const std::string& prefix, StateList& state) {
    state.add(prefix + "mean", mean_.span());
    state.add(prefix + "square", square_.span());
    state.add_scalar(prefix + "steps", steps_);
  }

 private:
  static constexpr double kBeta1 = 0.9;
  static constexpr double kBeta2 = 0.999;

  static XSIMD_INLINE Vec blend(Vec average, Vec sample, double beta) {
    return xsimd::fma(Vec(static_cast<float>(1 - beta)), sample - average, average);
  }

  [[nodiscard]] std::array<std::span<float>, 3> arrays() const {
    return {parameters_, mean_.span(), square_.span()};
  }

  std::span<float> parameters_;
  Buffer<float> mean_;
  Buffer<float> square_;
  Buffer<float> saved_;
  double steps_ = 0;
  double saved_steps_ = 0;
  float clip_ = 1;
  float epsilon_ = 0;
  float rate_ = 0;
  float square_correction_ = 1;
};

}  // namespace pgcore
