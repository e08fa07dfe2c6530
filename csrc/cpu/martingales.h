// The drift monitor's bets. senn_fast/conformal/drift/martingales.py describes them.
#pragma once

#include "doubles.h"

namespace senn::SENN_ISA {

// Adds a stake to each of `size` holdings, multiplies them by `factors`, and returns their sum.
SENN_INLINE double place_bets(double* wealth, double stake, const double* factors, Index size) {
    Doubles sums{};
    Index i = 0;
    for (; i + kWidth<double> <= size; i += kWidth<double>) {
        const Doubles own = (vector_at(wealth + i) + stake) * vector_at(factors + i);
        store(wealth + i, own);
        sums += own;
    }
    double total = sum_of(sums);
    for (; i < size; ++i) total += wealth[i] = (wealth[i] + stake) * factors[i], keep_scalar();
    return total;
}

// Takes one measure through all rows, so that its bag and its wealth stay in the first cache.
void bet(const BetTask& task) {
    const Index measures = task.measures, n_edges = task.n_edges, n_bets = task.n_bets;
    std::vector<double> edges(n_edges);
    for (Index measure = 0; measure < measures; ++measure) {
        for (Index k = 0; k < n_edges; ++k) edges[k] = task.edges[k * measures + measure];
        Index* const n_below = task.n_below + measure * (n_edges + 2);
        for (Index row = 0; row < task.rows; ++row) {
            const double score = task.scores[row * measures + measure];
            Index bin = 0;
            for (const double edge : edges) bin += score > edge;
            const Index n_less = n_below[bin], n_tied = n_below[bin + 1] - n_less + 1;
            const double p = (n_less + task.uniform[row] * n_tied) / (n_below[n_edges + 1] + 1);
            for (Index k = 0; k < n_edges + 2; ++k) n_below[k] += k > bin;

            const Index cell = std::clamp<Index>(p * task.n_cells, 0, task.n_cells - 1);
            const bool is_capped = (task.first_row + row + 1) % task.rows_between_caps == 0;
            for (int kind = 0; kind < 2; ++kind) {
                double* const wealth = task.wealth + (kind * measures + measure) * n_bets;
                task.totals[(2 * row + kind) * measures + measure] = place_bets(
                    wealth, task.stakes[2 * row + kind], task.bets + cell * n_bets, n_bets);
                for (Index i = 0; is_capped && i < n_bets; ++i)
                    wealth[i] = std::min(wealth[i], task.most_wealth);
            }
        }
    }
}

}  // namespace senn::SENN_ISA
