// Projected gradient at a fixed radius.
#pragma once

#include "contest.h"
#include "projection.h"

namespace senn::SENN_ISA {

class PgdSearch {
  public:
    PgdSearch(Contest& contest, float radius, int steps, float step_size, float margin)
        : best(contest.network.model.concepts()),
          contest_(contest),
          radius_(radius),
          steps_(steps),
          step_size_(step_size),
          margin_(margin),
          change_(best),
          projection_(contest.network.model.concepts()) {}

    float run() {
        const int n = contest_.box.n_blocks;
        float best_lead = -kInfinity;
        change_.clear();
        for (int step = 0;; ++step) {
            const float lead = contest_.lead_after(change_);
            if (lead >= 0 && lead > best_lead) {
                best_lead = lead;
                best = change_;
            }
            if (best_lead >= margin_ || step == steps_) break;
            const Floats* gradient = contest_.lead_gradient();
            for (int b = 0; b < n; ++b)
                blocks(change_)[b] += step_size_ * blocks(contest_.metric)[b] * gradient[b] *
                                      blocks(contest_.slope)[b];
            projection_.apply(change_, radius_, contest_.box, contest_.metric);
        }
        return best_lead >= 0 ? std::min(size_of(best, n), radius_) : kInfinity;
    }

    Buffer best;

  private:
    Contest& contest_;
    const float radius_;
    const int steps_;
    const float step_size_, margin_;
    Buffer change_;
    Projection projection_;
};

void pgd(const Model& model, const Pairs& pairs, float radius, int steps, float step_size,
         float margin, Findings findings) {
    search_pairs<PgdSearch>(model, pairs, findings, radius, steps, step_size, margin);
}

}  // namespace senn::SENN_ISA
