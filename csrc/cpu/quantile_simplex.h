// The dual simplex method for quantile regression on columns of 0 and 1.
//
// A row's dual is 1 - alpha above the fit, and -alpha below it. Those of the basis make each
// column's duals add up to 0, and the fit is optimal once they lie between those bounds. So any fit
// can be started from. A pivot lets go of a row whose dual is out of bounds, and moves the fit for
// as long as the loss falls, past any number of rows (Barrodale and Roberts 1973).
#pragma once

#include "../quantile_fit.h"
#include "doubles.h"

namespace senn::SENN_ISA {

// Stops the compiler from working out each address after this one from its parts.
template <class T>
SENN_INLINE T* as_one_address(T* pointer) {
    asm("" : "+r"(pointer));
    return pointer;
}

// Multiplies rows of bits by one vector, a byte at a time.
class ByteSums {
  public:
    explicit ByteSums(int stride) : stride_(stride), sums_(stride * 256) {}

    // `vector` has eight values for each byte of a row.
    void set(const double* vector) {
        for (int byte = 0; byte < stride_; ++byte) {
            double low[16], high[16];
            set_half(vector + 8 * byte, low);
            set_half(vector + 8 * byte + 4, high);
            double* sums = &sums_[byte * 256];
            for (int upper = 0; upper < 16; ++upper)
                for (int lower = 0; lower < 16; lower += kWidth<double>)
                    store(sums + 16 * upper + lower, high[upper] + vector_at(low + lower));
        }
    }

    void multiply(const std::uint8_t* bytes, Index count, double* out) const {
        Index i = 0;
        for (; i + 4 <= count; i += 4) multiply_few<4>(bytes + i * stride_, out + i);
        for (; i < count; ++i) multiply_few<1>(bytes + i * stride_, out + i);
    }

  private:
    static SENN_INLINE void set_half(const double* values, double* sums) {
        const double firsts[4] = {0, values[0], values[1], values[0] + values[1]};
        const double lasts[4] = {0, values[2], values[3], values[2] + values[3]};
        for (int last = 0; last < 4; ++last)
            for (int first = 0; first < 4; ++first)
                sums[4 * last + first] = lasts[last] + firsts[first];
    }

    template <int kRows>
    SENN_INLINE void multiply_few(const std::uint8_t* bytes, double* out) const {
        double totals[kRows] = {};
        for (Index byte = 0; byte < stride_; ++byte) {
            const double* sums = as_one_address(sums_.data() + byte * 256);
            for (int i = 0; i < kRows; ++i)  // gathering them into a vector would cost more
                totals[i] = in_register(totals[i] + sums[bytes[i * stride_ + byte]]);
        }
        std::copy_n(totals, kRows, out);
    }

    const Index stride_;
    BufferOf<double> sums_;
};

class QuantileSimplex {
  public:
    enum class Outcome { kOptimal, kUnbounded, kOutOfPivots };

    // Anything smaller, among the inverse's entries and their sums, is a rounded 0.
    static constexpr double kZero = 1e-9;

    // A dual may be `tolerance` out of bounds.
    QuantileSimplex(int columns, double alpha, double tolerance)
        : columns_(columns),
          stride_((columns + 7) / 8),
          padded_(8 * stride_),
          alpha_(alpha),
          tolerance_(tolerance),
          sums_(stride_),
          direction_(padded_),
          weights_(padded_),
          totals_(padded_),
          products_(padded_),
          listed_(padded_) {
        moved.resize(padded_);
    }

    QuantileBasis basis;
    Residuals rows;             // the only ones that the fit stops at
    std::vector<double> moved;  // what the pivots have added to the coefficients

    Outcome solve(Index most_pivots) {
        for (Index pivots = 0; pivots < most_pivots; ++pivots) {
            const int slot = leaving_slot();
            if (slot < 0) return Outcome::kOptimal;
            if (!pivot(slot)) return Outcome::kUnbounded;
        }
        return Outcome::kOutOfPivots;
    }

    // Returns the weight of each slot's row in this one. The next call overwrites them.
    const std::vector<double>& in_basis(const std::uint8_t* row) {
        int count = 0;
        for_each_column(row, [&](int j) { listed_[count++] = j; });
        combine(count, [](int) { return 1.0; });
        return weights_;
    }

    // Notes that the dual of a row outside the basis has grown. `balance` must follow.
    void add_dual(const std::uint8_t* row, double amount) {
        for_each_column(row, [&](int j) { totals_[j] += amount; });
    }

    // Has the duals of the basis make up for all that `add_dual` has noted.
    void balance() {
        int count = 0;
        for (int j = 0; j < columns_; ++j) {
            listed_[count] = j;
            count += totals_[j] != 0;
        }
        combine(count, [&](int j) { return totals_[j]; });
        for (int k = 0; k < padded_; ++k) basis.duals[k] -= weights_[k];
        std::fill(totals_.begin(), totals_.end(), 0.0);
    }

    // Returns each of some rows times `coefs`. The next call, or pivot, overwrites them.
    const std::vector<double>& times(const double* coefs, const std::uint8_t* bytes, Index count) {
        sums_.set(coefs);
        rates_.resize(count);
        sums_.multiply(bytes, count, rates_.data());
        return rates_;
    }

    // Makes the inverse anew from the rows of the basis, which may change slots. The duals are 0.
    void invert() {
        const std::vector<Index> waiting = basis.rows;
        basis.rows.assign(columns_, QuantileBasis::kNoRow);
        basis.duals.assign(padded_, 0);
        basis.squared_norms.assign(padded_, 1);
        basis.inverse = BufferOf<double>(columns_ * padded_);
        for (int j = 0; j < columns_; ++j) basis.inverse[j * padded_ + j] = 1;
        for (const Index row : waiting) {
            if (row == QuantileBasis::kNoRow) continue;
            in_basis(bytes_of(row));
            int slot = -1;
            for (int k = 0; k < columns_; ++k) {
                if (waiting[k] == QuantileBasis::kNoRow || has_row(k)) continue;
                if (slot < 0 || std::abs(weights_[k]) > std::abs(weights_[slot])) slot = k;
            }
            exchange(slot, row);
        }
    }

    bool has_row(int slot) const { return basis.rows[slot] != QuantileBasis::kNoRow; }
    const std::uint8_t* bytes_of(Index row) const { return &rows.bytes[row * stride_]; }

  private:
    static constexpr double kLeastDistance = 1e-200;
    static constexpr double kBand = 6;

    template <class Visit>
    SENN_INLINE void for_each_column(const std::uint8_t* row, Visit visit) const {
        for (int first = 0; first < stride_; first += 8) {
            std::uint64_t bits = 0;
            for (int byte = std::min(first + 8, stride_) - 1; byte >= first; --byte)
                bits = bits << 8 | row[byte];
            for (; bits; bits &= bits - 1) visit(8 * first + __builtin_ctzll(bits));
        }
    }

    // How far a slot's dual is above its bounds, or if negative below them.
    double excess(int slot) const {
        const double dual = basis.duals[slot];
        return has_row(slot) ? dual - std::min(std::max(dual, -alpha_), 1 - alpha_) : dual;
    }

    // Returns the slot along whose edge the loss falls most steeply, or -1 if it falls along none.
    int leaving_slot() const {
        int slot = -1;
        double steepest = 0;
        for (int k = 0; k < columns_; ++k) {
            const double size = std::abs(excess(k)) - tolerance_;
            const double slope = size * std::abs(size);
            if (slope > steepest * basis.squared_norms[k]) {
                steepest = slope / basis.squared_norms[k];
                slot = k;
            }
        }
        return slot;
    }

    // Returns false, and changes nothing, if the loss falls without end.
    bool pivot(int slot) {
        const double slope = excess(slot), side = slope > 0 ? 1 : -1;
        for (int j = 0; j < columns_; ++j)
            direction_[j] = -side * basis.inverse[j * padded_ + slot];
        const Index count = rows.values.size();
        times(direction_.data(), rows.bytes.data(), count);
        if (!find_passed_rows(std::abs(slope))) return false;

        const Index entering = passed_.back().second;
        const double step = std::max(rows.values[entering] / rates_[entering], 0.0);
        for (Index i = 0; i < count; ++i) rows.values[i] -= step * rates_[i];
        for (int j = 0; j < columns_; ++j) moved[j] += step * direction_[j];
        passed_.pop_back();
        for (const auto& [_, row] : passed_) {
            add_dual(bytes_of(row), -rows.sides[row]);
            rows.sides[row] = -rows.sides[row];
        }
        if (!passed_.empty()) balance();

        const double bound = has_row(slot) ? dual_on(side) : 0;
        in_basis(bytes_of(entering));
        const double change = (basis.duals[slot] - bound) / weights_[slot];
        for (int k = 0; k < padded_; ++k) basis.duals[k] -= change * weights_[k];
        basis.duals[slot] = dual_on(rows.sides[entering]) + change;
        if (has_row(slot)) rows.sides[basis.rows[slot]] = side;
        rows.sides[entering] = 0;
        rows.values[entering] = 0;
        exchange(slot, entering);
        return true;
    }

    double dual_on(double side) const { return side > 0 ? 1 - alpha_ : -alpha_; }

    // Lists the rows that the fit meets, in order, up to that past which the loss falls no more.
    // That is mostly one of the first, so rows are sorted a band of distances at a time.
    bool find_passed_rows(double slope) {
        const Index count = rows.values.size();
        nearness_.resize(count);
        for (Index i = 0; i < count; ++i) {
            const double approach = rows.sides[i] * rates_[i];
            const double distance = std::abs(rows.values[i]) + kLeastDistance;
            nearness_[i] = (approach > kZero ? approach : 0.0) / distance;
        }
        passed_.clear();
        while (const double nearest = largest_nearness()) {
            const size_t first = passed_.size();
            const double farthest = nearest / kBand;
            for (Index i = 0; i < count; ++i) {
                if (nearness_[i] < farthest) continue;
                passed_.emplace_back(-nearness_[i], i);
                nearness_[i] = 0;
            }
            std::sort(passed_.begin() + first, passed_.end());
            for (size_t place = first; place < passed_.size(); ++place) {
                slope -= std::abs(rates_[passed_[place].second]);
                if (slope > tolerance_) continue;
                passed_.resize(place + 1);
                return true;
            }
        }
        return false;
    }

    double largest_nearness() const {
        constexpr size_t kStep = kWidth<double>;
        Doubles lanes{};
        size_t i = 0;
        for (; i + kStep <= nearness_.size(); i += kStep)
            lanes = max(lanes, vector_at(&nearness_[i]));
        double largest = -min_of(-lanes);
        for (; i < nearness_.size(); ++i) largest = std::max(largest, nearness_[i]);
        return largest;
    }

    // Sets the weights to the sum of the listed rows of the inverse, each times its factor.
    template <class Factor>
    SENN_INLINE void combine(int count, Factor factor_of) {
        int first = 0;
        for (; first + 32 <= padded_; first += 32) combine_slots<32>(first, count, factor_of);
        for (; first < padded_; first += 8) combine_slots<8>(first, count, factor_of);
    }

    template <int kSlots, class Factor>
    SENN_INLINE void combine_slots(int first, int count, Factor factor_of) {
        constexpr int kVectors = kSlots / kWidth<double>;
        Doubles sums[kVectors] = {};
        for (int place = 0; place < count; ++place) {
            const double* row = as_one_address(&basis.inverse[listed_[place] * padded_ + first]);
            const double factor = factor_of(listed_[place]);
            for (int v = 0; v < kVectors; ++v)
                sums[v] += factor * vector_at(row + v * kWidth<double>);
        }
        for (int v = 0; v < kVectors; ++v) store(&weights_[first + v * kWidth<double>], sums[v]);
    }

    // Puts a row in a slot. The weights must be those of `in_basis` for that row.
    void exchange(int slot, Index row) {
        const double pivot = weights_[slot];
        for (int k = 0; k < padded_; ++k) weights_[k] /= pivot;
        weights_[slot] = 1 - 1 / pivot;
        int count = 0;
        double squared_norm = 0;
        for (int j = 0; j < columns_; ++j) {
            direction_[j] = basis.inverse[j * padded_ + slot];
            squared_norm += direction_[j] * direction_[j];
            listed_[count] = j;
            count += std::abs(direction_[j]) > 1e-14;
        }
        int first = 0;
        for (; first + 24 <= padded_; first += 24) eliminate<24>(first, count);
        for (; first < padded_; first += 8) eliminate<8>(first, count);
        // A column of the inverse times a row of bits is 1, so it cannot be shorter than this.
        const double least = 1.0 / columns_;
        for (int k = 0; k < padded_; ++k) {
            const double growth = weights_[k] * (weights_[k] * squared_norm - 2 * products_[k]);
            basis.squared_norms[k] = std::max(basis.squared_norms[k] + growth, least);
        }
        basis.squared_norms[slot] = squared_norm / (pivot * pivot);
        basis.rows[slot] = row;
    }

    // Takes the direction, times each one's weight, from some columns of the inverse, and sets the
    // products of the direction with what they were.
    template <int kSlots>
    SENN_INLINE void eliminate(int first, int count) {
        constexpr int kVectors = kSlots / kWidth<double>;
        Doubles weights[kVectors], products[kVectors] = {};
        for (int v = 0; v < kVectors; ++v)
            weights[v] = vector_at(&weights_[first + v * kWidth<double>]);
        double* const inverse = &basis.inverse[first];
        const double* const direction = direction_.data();
        const Index stride = padded_;
        for (const int *j = listed_.data(), *end = j + count; j != end; ++j) {
            double* row = as_one_address(inverse + *j * stride);
            const double factor = direction[*j];
            for (int v = 0; v < kVectors; ++v) {
                const Doubles before = vector_at(row + v * kWidth<double>);
                products[v] += factor * before;
                store(row + v * kWidth<double>, before - factor * weights[v]);
            }
        }
        for (int v = 0; v < kVectors; ++v)
            store(&products_[first + v * kWidth<double>], products[v]);
    }

    const int columns_, stride_, padded_;
    const double alpha_, tolerance_;
    ByteSums sums_;
    std::vector<double> direction_, weights_, totals_, products_;  // one for each column or slot
    std::vector<int> listed_;                                      // some of the columns
    std::vector<double> rates_, nearness_;                         // one for each row
    std::vector<std::pair<double, Index>> passed_;
};

}  // namespace senn::SENN_ISA
