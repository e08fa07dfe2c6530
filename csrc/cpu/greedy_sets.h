// Label sets by the greedy search with patience; see _search/patience.py.
#pragma once

#include "bound.h"
#include "greedy.h"

namespace senn::SENN_ISA {

// Returns whether all logits are finite.
bool greedy_sets(const PackedModel& model, const Rows& rows, const SetsTask& task, bool* sets) {
    std::fill_n(sets, rows.count * model.labels(), false);
    if (model.program) return layered_greedy_sets(model, rows, task, sets);

    // A miss takes the search only a move or two. So the bound pays only against the top label,
    // and not at all where each row's sigmoids give the hidden units other limits.
    const bool uses_bound = !(model.sigmoid && model.has_hidden());
    BoundSettings settings = task.bound;
    settings.rivals = 1;

    RowModel row_model(model);
    Bound bound(row_model.current(), 0, settings);
    const bool asks_by_label = uses_bound && !bound.is_lipschitz_tight();
    FusedGreedy search(bound.network, bound.box, task.greedy, task.schedule);
    FirstLayer first(model, rows.activations, rows.count);
    const int labels = model.labels();
    const Buffer& logits = bound.network.logits;
    Patience order(labels, task.patience);
    for (Index i = 0; i < rows.count; ++i, sets += labels) {
        const float radius = task.radii[i];
        bound.set_radius(radius);
        search.walk.leave_row();
        row_model.load(i);
        if (uses_bound) bound.load(rows, i, first.advance(i));
        else bound.load_without_vertices(rows, i, first.advance(i));
        if (!order.load(logits)) return false;
        int n_near = 0;  // the labels that may yet be hits
        for (int b = 0; b < blocks_for(labels); ++b)
            n_near += uses_bound ? __builtin_popcount(bound.near_labels(b)) : kLanes;

        for (bool is_first = true; n_near && order.has_next(); is_first = false) {
            const int label = is_first ? bound.top_label : order.next();
            const bool is_near =
                !uses_bound || bound.near_labels(label / kLanes) >> label % kLanes & 1;
            sets[label] = logits[label] == logits[bound.top_label] ||
                          (is_near && !(asks_by_label && bound.rules_out(label)) &&
                           search.run(rows, i, label, {radius, radius}) <= radius);
            n_near -= is_near;
            order.record(label, sets[label]);
        }
    }
    return true;
}

}  // namespace senn::SENN_ISA
