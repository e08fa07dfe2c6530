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
        if (!fallback_) fallback_.emplace(model_, schedule_);
        auto& [objective, search] = *fallback_;
        search.stop_radius = walk.good_enough();
        objective.load(source, row);
        objective.set_label(walk.label());
        const float radius = search.run();
        objective.move_to(search.best);
        walk.end_stall(radius, objective.activations);
    }

  private:
    struct Fallback {
        Fallback(const PackedModel& model, const Schedule& schedule)
            : objective(model), search(objective, schedule, 0) {}
        MarginObjective objective;
        AdaptiveSearch search;
    };

    const PackedModel& model_;
    const Schedule schedule_;
    std::optional<Fallback> fallback_;  // most calls never need it
};

}  // namespace senn::SENN_ISA
