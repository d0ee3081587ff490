// What an environment shows and accepts.
#pragma once

#include <cmath>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "base/errors.h"
#include "base/samples.h"

namespace pgcore {

struct Observations {
  ConstTable table;
  bool masked = false;
  bool padded = false;  // a vector may be loaded at any element
};

// An observation is one row of floats: dense features, then an index into each table, then, where
// actions are masked, a flag for each logit. An action is a row too: one choice for each
// categorical head, then the continuous values.
struct Spaces {
  static constexpr size_t kMaxChoices = size_t{1} << 24;  // floats hold whole numbers up to here

  size_t dense = 0;
  std::vector<size_t> tables;
  std::vector<size_t> categories;
  std::vector<float> low;
  std::vector<float> high;
  // The name and shape of each array of an observation, in the row's order, for messages.
  std::vector<std::pair<std::string, std::vector<size_t>>> parts = {};

  // Whether their rows have the same layout. Bounds may differ by rounding.
  [[nodiscard]] bool fits(const Spaces& other) const {
    return dense == other.dense && tables == other.tables && categories == other.categories &&
           continuous() == other.continuous();
  }

  [[nodiscard]] size_t logits() const {
    return std::accumulate(categories.begin(), categories.end(), size_t{0});
  }
  [[nodiscard]] size_t continuous() const { return low.size(); }
  [[nodiscard]] size_t action_width() const { return categories.size() + continuous(); }
  [[nodiscard]] size_t obs_width(bool masked) const {
    return dense + tables.size() + (masked ? logits() : 0);
  }

  void validate() const {
    require(obs_width(false) > 0 && action_width() > 0, "a space is empty");
    require(dense <= kMaxChoices, "an observation may have at most 2^24 features");
    require(low.size() == high.size(), "action bounds differ in length");
    for (size_t i = 0; i < low.size(); ++i) require(low[i] <= high[i], "action bounds are crossed");
    for (const auto* sizes : {&tables, &categories}) {
      for (const size_t n : *sizes) {
        require(n > 0 && n <= kMaxChoices, "a discrete space may have 1 to 2^24 values");
      }
    }
  }

  // Observations from outside pass here before a network sees them. `source` names the culprit.
  template <class Source>
  void check_observation(const float* row, bool masked, Source source) const {
    if (!all_finite(row, dense)) {
      const auto* bad = std::find_if(row, row + dense, [](float x) { return !std::isfinite(x); });
      throw NumericalError(source() + ": the observation has NaN or infinity in float32, at " +
                           name_of(static_cast<size_t>(bad - row)));
    }
    for (size_t table = 0; table < tables.size(); ++table) {
      if (!is_choice(row[dense + table], tables[table])) {
        throw std::invalid_argument(source() +
                                    ": a discrete observation is outside its space, at " +
                                    name_of(dense + table));
      }
    }
    if (!masked) return;
    row += obs_width(false);
    for (const size_t size : categories) {
      if (std::none_of(row, row + size, [](float flag) { return flag > 0; })) {
        throw std::invalid_argument(source() + ": the action mask leaves no legal action");
      }
      row += size;
    }
  }

  // Nothing learns from the observation that comes with a termination, so it may hold anything.
  void zero_invalid(float* row) const {
    for (size_t i = 0; i < obs_width(false); ++i) {
      if (!(i < dense ? std::isfinite(row[i]) : is_choice(row[i], tables[i - dense]))) row[i] = 0;
    }
  }

  // Such as obs['arm'][1, 2].
  [[nodiscard]] std::string name_of(size_t column) const {
    for (const auto& [name, shape] : parts) {
      size_t size = std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies{});
      if (column >= size) {
        column -= size;
        continue;
      }
      std::string index;
      for (const size_t length : shape) {
        size /= length;
        index += (index.empty() ? "[" : ", ") + std::to_string(column / size % length);
      }
      return name + index + (index.empty() ? "" : "]");
    }
    return "obs[" + std::to_string(column) + "]";
  }

  void check_observations(Observations obs, size_t count) const {
    if (tables.empty() && !obs.masked && all_finite(obs.table.data, count * dense)) return;
    for (size_t i = 0; i < count; ++i) {
      check_observation(&obs.table.at(i, 0), obs.masked,
                        [=] { return "observation " + std::to_string(i); });
    }
  }

  void check_actions(ConstTable actions, size_t count) const {
    for (size_t column = 0; column < action_width(); ++column) {
      const bool discrete = column < categories.size();
      const size_t size = discrete ? categories[column] : 0;
      int good = 1;
      for (size_t i = 0; i < count; ++i) {
        const float action = actions.at(i, column);
        good &= static_cast<int>(discrete ? is_choice(action, size) : std::isfinite(action));
      }
      require(good != 0,
              discrete ? "an action is outside the action space" : "an action has NaN or infinity");
    }
  }

  [[nodiscard]] bool is_legal(const float* masked_obs, const float* action) const {
    const float* mask = masked_obs + obs_width(false);
    for (const size_t size : categories) {
      if (mask[static_cast<size_t>(*action++)] <= 0) return false;
      mask += size;
    }
    return true;
  }

  void clip(float* action) const {
    action += categories.size();
    for (size_t i = 0; i < low.size(); ++i) action[i] = std::clamp(action[i], low[i], high[i]);
  }

  static bool all_finite(const float* values, size_t count) {
    int finite = 1;
    for (size_t i = 0; i < count; ++i) finite &= static_cast<int>(std::isfinite(values[i]));
    return finite != 0;
  }

  static bool is_choice(float value, size_t size) {
    return value == std::clamp(std::nearbyint(value), 0.0F, static_cast<float>(size - 1));
  }
};

}  // namespace pgcore
