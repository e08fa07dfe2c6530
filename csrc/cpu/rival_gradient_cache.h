// Caches the gradient of a label's margin over each recent rival. A search meets the same few
// rivals repeatedly, and a gradient needs updating only for the hidden units that have switched.
#pragma once

#include "network.h"

namespace senn::SENN_ISA {

class RivalGradientCache {
  public:
    explicit RivalGradientCache(const PackedModel& model)
        : model_(model),
          entries_(model.has_hidden() ? kCapacity : 1,
                   {-1, Buffer(model.units()), Buffer(model.concepts())}),
          switched_(model.units()) {}

    // Empties the cache. Call this for each pair, so that none depends on those before it.
    void clear() {
        for (Entry& entry : entries_) entry.rival = -1;
        n_misses_ = 0;
    }

    // Returns the gradient by the features, at the network's last forward pass.
    SENN_INLINE const Floats* gradient(const Network& network, int label, int rival) {
        const Matrix& last = model_.layers.back().by_output;
        const Floats *own = blocks(last.row(label)), *other = blocks(last.row(rival));
        if (!model_.has_hidden()) {
            Floats* gradient = blocks(entries_[0].gradient);
            for (int b = 0; b < blocks_for(last.columns); ++b) gradient[b] = own[b] - other[b];
            return gradient;
        }
        Entry* entry = nullptr;
        for (Entry& kept : entries_) entry = kept.rival == rival ? &kept : entry;
        // With few active units a fresh sum is as quick, and with none it is exactly 0.
        const bool is_fresh = !entry || network.n_active() < kFewUnits;
        if (!entry) (entry = &entries_[n_misses_++ % kCapacity])->rival = rival;
        switched_.clear();
        for (int b = 0; b < blocks_for(last.columns); ++b) {
            const Floats advantage = where(blocks(network.inputs)[b] > 0, own[b] - other[b]);
            switched_.add_block(b, is_fresh ? advantage : advantage - blocks(entry->advantage)[b]);
            blocks(entry->advantage)[b] = advantage;
        }
        if (is_fresh || switched_.size())
            switched_.multiply(model_.layers[0].by_output, is_fresh ? nullptr : &entry->gradient,
                               entry->gradient);
        return blocks(entry->gradient);
    }

  private:
    static constexpr int kCapacity = 6, kFewUnits = 8;

    struct Entry {
        int rival;
        Buffer advantage;  // of the active units
        Buffer gradient;
    };

    const PackedModel& model_;
    std::vector<Entry> entries_;
    SparseVector switched_;
    unsigned n_misses_ = 0;
};

}  // namespace senn::SENN_ISA
