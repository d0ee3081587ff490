// -coef * (target - value)^2.
#pragma once

#include "learn/losses/loss.h"

namespace pgcore {

inline Loss value_loss(float coef) {
  return {{.value = true},
          [=](size_t count, const LossRows& rows, Slopes& slopes, LossSums& /*sums*/) {
            for (size_t s = 0; s < count; s += kLanes) {
              store(&slopes.value[s], 2 * coef * (load(&rows.target[s]) - load(&rows.value[s])));
            }
          }};
}

}  // namespace pgcore
