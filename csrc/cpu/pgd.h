// Projected gradient at a fixed radius.
#pragma once

#include "objective.h"
#include "projection.h"

namespace senn::SENN_ISA {

class PgdSearch {
  public:
    PgdSearch(MarginObjective& objective, float radius, int steps, float step_size,
              float target_margin)
        : best(objective.network.model.concepts()),
          objective_(objective),
          radius_(radius),
          steps_(steps),
          step_size_(step_size),
          target_margin_(target_margin),
          change_(best),
          projection_(objective.network.model.concepts()) {}

    float run() {
        const int n = objective_.box.n_blocks;
        float best_margin = -kInfinity;
        change_.clear();
        for (int step = 0;; ++step) {
            const float margin = objective_.margin_after(change_);
            if (margin >= 0 && margin > best_margin) {
                best_margin = margin;
                best = change_;
            }
            if (best_margin >= target_margin_ || step == steps_) break;
            const Floats* gradient = objective_.margin_gradient();
            for (int b = 0; b < n; ++b)
                blocks(change_)[b] += step_size_ * blocks(objective_.metric)[b] * gradient[b] *
                                      blocks(objective_.slope)[b];
            projection_.apply(change_, radius_, objective_.box, objective_.metric);
        }
        return best_margin >= 0 ? std::min(l1_norm(best, n), radius_) : kInfinity;
    }

    Buffer best;

  private:
    MarginObjective& objective_;
    const float radius_;
    const int steps_;
    const float step_size_, target_margin_;
    Buffer change_;
    Projection projection_;
};

void pgd(const PackedModel& model, const Pairs& pairs, float radius, int steps, float step_size,
         float target_margin, SearchOutput output) {
    search_pairs<PgdSearch>(model, pairs, output, radius, steps, step_size, target_margin);
}

}  // namespace senn::SENN_ISA
