// A pair on which the greedy search stalls goes to the adaptive one.
#pragma once

#include "adaptive.h"
#include "walk.h"

namespace senn::SENN_ISA {

class Stalls {
  public:
    Stalls(const PackedModel& model, const Schedule& schedule)
        : model_(model), schedule_(schedule) {}

    SENN_NOINLINE void finish(Walk& walk, const Rows& source, Index row) {
        if (!fallback_) fallback_.emplace(model_, schedule_, walk.good_enough());
        auto& [objective, search] = *fallback_;
        objective.load(source, row);
        objective.set_label(walk.label());
        const float radius = search.run();
        objective.move_to(search.best);
        walk.end_stall(radius, objective.activations);
    }

  private:
    struct Fallback {
        Fallback(const PackedModel& model, const Schedule& schedule, float stop_radius)
            : objective(model), search(objective, schedule, stop_radius) {}
        MarginObjective objective;
        AdaptiveSearch search;
    };

    const PackedModel& model_;
    const Schedule schedule_;
    std::optional<Fallback> fallback_;  // most calls never need it
};

}  // namespace senn::SENN_ISA
