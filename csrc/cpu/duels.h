// The gradient of a label's lead over a rival. It changes only where a hidden unit has switched,
// and a search meets the same few rivals again and again, so theirs are kept and updated.
#pragma once

#include "network.h"

namespace senn::SENN_ISA {

class Duels {
  public:
    explicit Duels(const Model& model)
        : model_(model),
          duels_(model.has_hidden() ? kKept : 1,
                 {-1, Buffer(model.units()), Buffer(model.concepts())}),
          switched_(model.units()) {}

    // Call this for each pair, so that none depends on those before it.
    void forget() {
        for (Duel& duel : duels_) duel.rival = -1;
        n_met_ = 0;
    }

    // By the features, at the network's last forward pass.
    SENN_INLINE const Floats* gradient(const Network& network, int label, int rival) {
        const Matrix& last = model_.layers.back().by_output;
        const Floats *own = blocks(last.row(label)), *other = blocks(last.row(rival));
        if (!model_.has_hidden()) {
            Floats* gradient = blocks(duels_[0].gradient);
            for (int b = 0; b < blocks_for(last.columns); ++b) gradient[b] = own[b] - other[b];
            return gradient;
        }
        Duel* duel = nullptr;
        for (Duel& kept : duels_) duel = kept.rival == rival ? &kept : duel;
        // With few active units a fresh sum is as quick, and with none it is exactly 0.
        const bool is_fresh = !duel || network.n_active() < kFewUnits;
        if (!duel) (duel = &duels_[n_met_++ % kKept])->rival = rival;
        switched_.clear();
        for (int b = 0; b < blocks_for(last.columns); ++b) {
            const Floats advantage = where(blocks(network.inputs)[b] > 0, own[b] - other[b]);
            switched_.add_block(b, is_fresh ? advantage : advantage - blocks(duel->advantage)[b]);
            blocks(duel->advantage)[b] = advantage;
        }
        if (is_fresh || switched_.size())
            switched_.combine(model_.layers[0].by_output, is_fresh ? nullptr : &duel->gradient,
                              duel->gradient);
        return blocks(duel->gradient);
    }

  private:
    static constexpr int kKept = 6, kFewUnits = 8;

    struct Duel {
        int rival;
        Buffer advantage;  // of the active units
        Buffer gradient;
    };

    const Model& model_;
    std::vector<Duel> duels_;
    Terms switched_;
    unsigned n_met_ = 0;
};

}  // namespace senn::SENN_ISA
