// A finite Markov decision process.
#pragma once

#include "envs/scalar_env.h"

namespace pgcore {

// Row state * actions + action lists that pair's outcomes, and one more row lists the starts.
struct TabularModel {
  struct Outcome {
    double probability;
    std::uint32_t next;
    float reward;
    bool terminal;
  };

  size_t actions = 0;
  std::vector<std::uint32_t> row_ends;
  std::vector<Outcome> outcomes;
  std::vector<float> observations;  // (states, observation width)
  double reward_std = 0;
};

class Tabular {
 public:
  static constexpr bool kTrusted = true;

  Tabular(const TabularModel& model, const EnvTraits& traits)
      : actions_(model.actions),
        width_(traits.spaces.obs_width(traits.masked)),
        states_(model.observations.size() / width_),
        observations_(model.observations),
        reward_std_(model.reward_std) {
    require(traits.spaces.categories == std::vector{actions_} && traits.spaces.continuous() == 0 &&
                model.row_ends.size() == states_ * actions_ + 1,
            "the tables do not fit the spaces");
    for (size_t state = 0; state < states_; ++state) {
      traits.spaces.check_observation(&observations_[state * width_], false,
                                      [&] { return traits.name; });
    }
    for (const std::uint32_t end : model.row_ends) add_row(model, end);
    observations_.resize(observations_.size() + kLanes);  // room for whole vectors
  }

  static size_t state_size() { return 1; }

  XSIMD_INLINE void reset(Lane& lane) const {
    enter(lane, draw(states_ * actions_, lane.random).next);
  }

  void observe(Lane& lane) const {
    const double state = *lane.state;
    require(state >= 0 && state < static_cast<double>(states_) && state == std::floor(state),
            "the state is outside the table");
    enter(lane, static_cast<std::uint32_t>(state));
  }

  XSIMD_INLINE std::int32_t step(Lane& lane, const float* action, float& reward) const {
    const double state = *lane.state;
    require(state >= 0 && state < static_cast<int>(states_), "the state is outside the table");
    const size_t row = static_cast<size_t>(static_cast<int>(state)) * actions_ +
                       static_cast<size_t>(static_cast<int>(*action));
    const Slot::Result& outcome = draw(row, lane.random);
    reward = outcome.reward;
    if (reward_std_ > 0) reward += static_cast<float>(reward_std_ * lane.random.normal());
    enter(lane, outcome.next);
    return outcome.flags;
  }

 private:
  // Walker's alias method: a draw costs the same however many outcomes its row has.
  struct Slot {
    struct Result {
      std::uint32_t next;
      float reward;
      std::int32_t flags;
    };
    std::uint32_t threshold;
    std::array<Result, 2> results;  // its own below the threshold, its alias above
  };

  void add_row(const TabularModel& model, size_t end) {
    const size_t begin = slots_.size();
    require(begin < end && end <= model.outcomes.size(), "a row of the table has no outcome");
    double total = 0;
    for (size_t i = begin; i < end; ++i) total += model.outcomes[i].probability;
    std::vector<double> shares;
    std::array<std::vector<size_t>, 2> piles;  // short of a full slot, and over
    for (size_t i = begin; i < end; ++i) {
      const auto& outcome = model.outcomes[i];
      require(outcome.next < states_ && outcome.probability > 0 && std::isfinite(total),
              "an outcome is outside the table");
      const Slot::Result result{outcome.next, outcome.reward, outcome.terminal ? kTerminated : 0};
      slots_.push_back({0, {result, result}});
      shares.push_back(outcome.probability / total * static_cast<double>(end - begin));
      piles[shares.back() < 1 ? 0 : 1].push_back(i - begin);
    }
    auto& [small, large] = piles;
    while (!small.empty() && !large.empty()) {
      const size_t taker = small.back();
      const size_t giver = large.back();
      small.pop_back();
      slots_[begin + taker].threshold = static_cast<std::uint32_t>(shares[taker] * 0x1p32);
      slots_[begin + taker].results[1] = slots_[begin + giver].results[0];
      shares[giver] = std::max(0.0, shares[giver] - (1 - shares[taker]));
      if (shares[giver] < 1) {
        large.pop_back();
        small.push_back(giver);
      }
    }
    row_starts_.push_back(static_cast<std::uint32_t>(end));
  }

  XSIMD_INLINE const Slot::Result& draw(size_t row, Random& random) const {
    const std::uint32_t first = row_starts_[row];
    const std::uint32_t count = row_starts_[row + 1] - first;
    if (count == 1) return slots_[first].results[0];
    const std::uint64_t scaled = std::uint64_t{random.next()} * count;
    const Slot& slot = slots_[first + (scaled >> 32)];
    return slot.results[static_cast<std::uint32_t>(scaled) < slot.threshold ? 0 : 1];
  }

  XSIMD_INLINE void enter(Lane& lane, std::uint32_t state) const {
    *lane.state = state;
    const float* row = &observations_[state * width_];
    lane.obs[0] = row[0];
    for (size_t i = 1; i < width_; i += kLanes)
      store_first(lane.obs + i, load(row + i), width_ - i);
  }

  size_t actions_;
  size_t width_;
  size_t states_;
  std::vector<std::uint32_t> row_starts_{0};
  std::vector<Slot> slots_;
  std::vector<float> observations_;
  double reward_std_;
};

}  // namespace pgcore
