// Marks the labels that need no search: ranked first, ruled out, or proved within the radius.
#pragma once

#include "bound.h"
#include "within_radius.h"

namespace senn::SENN_ISA {

void prune_labels(const PackedModel& model, const Rows& rows, const PruneTask& task,
                  PrunedLabels out) {
    RowModel row_model(model);
    Bound bound(row_model.current(), task.radius, task.settings);
    WithinRadiusProof proof(row_model.current(), task.radius, task.settings.slack);
    FirstLayer first(model, rows.activations, rows.count);
    const int labels = model.labels();
    const Buffer& logits = bound.network.logits;
    std::fill_n(out.found, rows.count * labels, false);
    std::fill_n(out.ruled_out, rows.count * labels, true);
    for (Index i = 0; i < rows.count; ++i) {
        row_model.load(i);
        bound.load(rows, i, first.advance(i));
        std::copy_n(logits.data(), labels, out.logits + i * labels);
        for (int b = 0; b < blocks_for(labels); ++b)
            for (unsigned near = bound.near_labels(b); near; near &= near - 1) {
                const int m = b * kLanes + __builtin_ctz(near);
                const bool is_found =
                    logits[m] == logits[bound.top_label] ||
                    (task.is_exact && proof.succeeds(bound.network, bound.box, m));
                out.found[i * labels + m] = is_found;
                out.ruled_out[i * labels + m] = !is_found && bound.rules_out(m);
            }
    }
}

}  // namespace senn::SENN_ISA
