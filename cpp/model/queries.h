// A policy's answers for a table of observations. Outputs have one row for each sample.
#pragma once

#include "model/model.h"

namespace pgcore {

// Actions within the bounds. With no seed they are the most likely ones; otherwise each sample
// draws from a new stream of that seed.
void act(Model& model, Observations obs, size_t count, std::optional<std::uint64_t> seed,
         Table actions);
void probs(Model& model, Observations obs, size_t count, Table out);
void deviations(Model& model, Observations obs, size_t count, Table out);
void log_probs(Model& model, Observations obs, ConstTable actions, size_t count, Table out);
void entropies(Model& model, Observations obs, size_t count, Table out);

}  // namespace pgcore
