// Minus the user's own loss, which Numba has compiled together with its finite differences.
#pragma once

#include "envs/compiled.h"
#include "learn/losses/loss.h"

namespace pgcore {

// `rows` is a LossRows and `slopes` a Slopes, each with kTile floats to a row. It also writes each
// sample's loss, and returns a negative status if it fails.
using LossFunction = std::int32_t (*)(std::int64_t count, const void* rows, void* slopes,
                                      float* losses, const double* coefs, std::int64_t coef_count,
                                      pgcore_rng* report);

[[noreturn]] inline void refuse_sample(const LossRows& rows, size_t s, bool uses_value) {
  const auto show = [=](const char* name, const TileRow& row) {
    return name + std::to_string(row[s]);
  };
  throw NumericalError(
      "loss_fn or its derivative is NaN or infinite at " + show("log_prob=", rows.log_prob) +
      show(", old_log_prob=", rows.old_log_prob) + show(", advantage=", rows.advantage) +
      show(", entropy=", rows.entropy) + (uses_value ? show(", value=", rows.value) : "") +
      show(", value_target=", rows.target) + "; the update was undone");
}

inline Loss compiled_loss(LossFunction function, const std::vector<double>& coefs,
                          bool uses_entropy, bool uses_value) {
  return {{true, true, uses_entropy, uses_value, true},
          [=](size_t count, const LossRows& rows, Slopes& slopes, LossSums& sums) {
            FailureReport report;
            TileRow losses{};
            if (function(static_cast<std::int64_t>(count), &rows, &slopes, losses.data(),
                         coefs.data(), std::ssize(coefs), &report) < 0) {
              throw EnvFailure("loss_fn failed: " + report.reason + " (loss_coefs has " +
                               std::to_string(coefs.size()) + " numbers); the update was undone");
            }
            for (const TileRow* row : {&losses, &slopes.log_prob, &slopes.entropy, &slopes.value}) {
              if (Spaces::all_finite(row->data(), count)) continue;
              for (size_t s = 0;; ++s) {
                if (!std::isfinite((*row)[s])) refuse_sample(rows, s, uses_value);
              }
            }
            Vec total(0.0F);
            Vec kl(0.0F);
            for (size_t s = 0; s < count; s += kLanes) {
              const Vec change = log_ratio(rows.log_prob, rows.old_log_prob, s);
              total -= load(&losses[s]);
              kl += kl_estimate(xsimd::exp(change), change);
            }
            sums.add(LossSums::kObjective, total);
            sums.add(LossSums::kKl, kl);
          }};
}

}  // namespace pgcore
