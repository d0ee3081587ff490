// Gradient ascent with Adam or SGD.
#pragma once

#include <cmath>

#include "base/state.h"

namespace pgcore {

struct OptimizerSettings {
  float epsilon = 1e-8F;
  float max_grad_norm = 0;  // 0 turns clipping off
};

class Optimizer {
 public:
  // No working network has a weight this large, and products of two stay finite.
  static constexpr float kMaxWeight = 1e12F;

  Optimizer(size_t size, bool adam)
      : adam_(adam),
        mean_(adam ? size : 0),
        square_(mean_.size()),
        saved_(size + 2 * mean_.size()) {}

  // undo() takes the weights and the optimiser back to the last remember().
  void remember(std::span<const float> parameters) {
    float* to = std::ranges::copy(parameters, saved_.data()).out;
    std::ranges::copy(square_.span(), std::ranges::copy(mean_.span(), to).out);
    saved_steps_ = steps_;
  }
  void undo(std::span<float> parameters) {
    const float* from = saved_.data();
    for (const std::span<float> to : {parameters, mean_.span(), square_.span()}) {
      std::copy_n(from, to.size(), to.data());
      from += to.size();
    }
    steps_ = saved_steps_;
  }

  // Opens a step, which apply() then carries out on ranges, from any thread.
  void begin_step(OptimizerSettings settings, double rate, double gradient_norm) {
    settings_ = settings;
    const double limit = settings_.max_grad_norm;
    clip_ = limit > 0 && gradient_norm > limit ? static_cast<float>(limit / gradient_norm) : 1.0F;
    steps_ += 1;
    if (adam_) {
      rate /= 1 - std::pow(kBeta1, steps_);
      square_correction_ = static_cast<float>(1 / (1 - std::pow(kBeta2, steps_)));
    }
    rate_ = static_cast<float>(rate);
  }

  // False if a weight has diverged. `begin` is a multiple of kLine, and all arrays are Buffers.
  bool apply(const float* gradient, float* parameters, size_t begin, size_t end) const {
    const Vec clip(clip_);
    const Vec rate(rate_);
    const Vec correction(square_correction_);
    const Vec epsilon(settings_.epsilon);
    float* means = mean_.data();
    float* squares = square_.data();
    const bool adam = adam_;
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

  bool adam_;
  OptimizerSettings settings_;
  Buffer<float> mean_;
  Buffer<float> square_;
  Buffer<float> saved_;
  double steps_ = 0;
  double saved_steps_ = 0;
  float clip_ = 1;
  float rate_ = 0;
  float square_correction_ = 1;
};

}  // namespace pgcore
