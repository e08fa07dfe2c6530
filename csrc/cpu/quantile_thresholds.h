// A calibration's quantile fit, and the threshold of each new row from it.
#pragma once

#include "quantile_simplex.h"

namespace senn::SENN_ISA {

using SimplexOutcome = QuantileSimplex::Outcome;

// A dual is a sum over all rows, so its rounding grows with them.
inline double dual_tolerance(Index rows) { return 1e-9 + 1e-13 * rows; }

// A row that lies this little on the wrong side of a fit is taken to lie on it.
constexpr double kOnTheFit = 1e-13;

// Works out the residuals and duals of the simplex's basis anew, without the pivots' rounding.
inline void refresh(QuantileSimplex& simplex, const QuantileProblem& problem) {
    simplex.invert();
    const int columns = problem.rows.columns, padded = simplex.moved.size();
    std::vector<double> coefs(padded);
    for (int j = 0; j < columns; ++j)
        for (int k = 0; k < columns; ++k)
            if (simplex.has_row(k))
                coefs[j] +=
                    simplex.basis.inverse[j * padded + k] * problem.untied[simplex.basis.rows[k]];
    const auto& fitted = simplex.times(coefs.data(), problem.rows.bytes, problem.rows.count);
    Residuals& rows = simplex.rows;
    for (Index i = 0; i < problem.rows.count; ++i) {
        rows.values[i] = problem.untied[i] - fitted[i];
        if (rows.sides[i] * rows.values[i] < -kOnTheFit) rows.sides[i] = -rows.sides[i];
        if (rows.sides[i] != 0) simplex.add_dual(problem.rows.row(i), 1);
    }
    // Rows are counted in whole numbers, which add up exactly, and only then multiplied by alpha.
    simplex.balance();
    for (double& dual : simplex.basis.duals) dual *= -problem.alpha;
    for (Index i = 0; i < problem.rows.count; ++i)
        if (rows.sides[i] > 0) simplex.add_dual(problem.rows.row(i), 1);
    simplex.balance();
}

inline void append_row(Residuals& to, const Residuals& from, Index row, int stride) {
    const auto bytes = from.bytes.begin() + row * stride;
    to.bytes.insert(to.bytes.end(), bytes, bytes + stride);
    to.values.push_back(from.values[row]);
    to.sides.push_back(from.sides[row]);
    to.scores.push_back(from.scores[row]);
}

inline QuantileFit sorted_fit(const QuantileSimplex& simplex, const QuantileProblem& problem) {
    QuantileFit fit{problem.rows.columns, problem.alpha, simplex.basis, {}};
    const Residuals& rows = simplex.rows;
    for (Index& row : fit.basis.rows) {
        if (row == QuantileBasis::kNoRow) continue;
        append_row(fit.rows, rows, row, problem.rows.stride());
        fit.rows.values.back() = 0;
        row = fit.rows.values.size() - 1;
    }
    std::vector<std::pair<double, Index>> others;
    for (Index i = 0; i < problem.rows.count; ++i)
        if (rows.sides[i] != 0) others.emplace_back(std::abs(rows.values[i]), i);
    std::sort(others.begin(), others.end());
    for (const auto& [_, row] : others) append_row(fit.rows, rows, row, problem.rows.stride());
    return fit;
}

// Returns false if rounding keeps the simplex from an optimum.
inline bool quantile_fit(const QuantileProblem& problem, QuantileFit& fit) {
    constexpr int kMostRounds = 200;
    const Index count = problem.rows.count;
    const int columns = problem.rows.columns;
    QuantileSimplex simplex(columns, problem.alpha, dual_tolerance(count));
    simplex.basis.rows.assign(columns, QuantileBasis::kNoRow);
    simplex.rows.bytes.assign(problem.rows.bytes, problem.rows.row(count));
    simplex.rows.values.resize(count);
    simplex.rows.sides.assign(count, 1);
    simplex.rows.scores.assign(problem.scores, problem.scores + count);
    for (int round = 0; round < kMostRounds; ++round) {
        refresh(simplex, problem);
        if (simplex.solve(1) == SimplexOutcome::kOptimal) {
            fit = sorted_fit(simplex, problem);
            return true;
        }
        simplex.solve(2 * columns + 100);
    }
    return false;
}

// Fits again with one more row, whose dual is fixed. Few rows change sides, so the simplex works on
// those near the calibration's fit. Its optimum is that of all rows once no other has been passed.
class Refit {
  public:
    explicit Refit(const QuantileFit& fit)
        : fit_(fit),
          count_(fit.rows.values.size()),
          stride_((fit.columns + 7) / 8),
          simplex_(fit.columns, fit.alpha, dual_tolerance(count_)) {}

    // Returns the new fit at that row: infinite if there is none, and NaN if it was not found.
    double threshold(const std::uint8_t* row, double dual) {
        start();
        simplex_.add_dual(row, dual);
        simplex_.balance();
        while (true) {
            const SimplexOutcome outcome = simplex_.solve(50 * fit_.columns + 1000);
            if (outcome == SimplexOutcome::kOutOfPivots) return std::nan("");
            if (outcome == SimplexOutcome::kOptimal) {
                if (!take_passed_rows()) return fit_at(row);
            } else if (n_taken_ == count_) {
                return kInfinity;
            } else {
                take_rows(0, std::min(4 * n_taken_, count_));
            }
        }
    }

  private:
    void start() {
        const Index count = std::min<Index>(2 * fit_.columns + 40, count_);
        const Residuals& all = fit_.rows;
        Residuals& own = simplex_.rows;
        own.bytes.assign(all.bytes.begin(), all.bytes.begin() + count * stride_);
        own.values.assign(all.values.begin(), all.values.begin() + count);
        own.sides.assign(all.sides.begin(), all.sides.begin() + count);
        own.scores.assign(all.scores.begin(), all.scores.begin() + count);
        simplex_.basis = fit_.basis;
        std::fill(simplex_.moved.begin(), simplex_.moved.end(), 0.0);
        n_nearest_ = n_taken_ = count;
        is_taken_.clear();
    }

    // No row's fit has moved by more than the coefficients of one sign together. So no row that lay
    // farther off than that has been passed, and the others are looked at.
    bool take_passed_rows() {
        double up = 0, down = 0;
        for (const double change : simplex_.moved) (change > 0 ? up : down) += std::abs(change);
        const auto& values = fit_.rows.values;
        const auto is_in_reach = [&](double value) { return std::abs(value) < std::max(up, down); };
        const auto end = std::partition_point(values.begin(), values.end(), is_in_reach);
        return take_rows(end - values.begin(), 0);
    }

    // Has the simplex work on the first `n_wanted` rows too, and on any of the first `n_in_reach`
    // that it has passed. Returns whether that adds any.
    bool take_rows(Index n_in_reach, Index n_wanted) {
        const Index count = std::max(n_in_reach, n_wanted) - n_nearest_, before = n_taken_;
        if (count <= 0) return false;
        const Residuals& all = fit_.rows;
        const auto& changes =
            simplex_.times(simplex_.moved.data(), &all.bytes[n_nearest_ * stride_], count);
        is_taken_.resize(std::max<size_t>(is_taken_.size(), count));
        for (Index place = 0; place < count; ++place) {
            const Index row = n_nearest_ + place;
            const double residual = all.values[row] - changes[place];
            const bool is_passed = all.sides[row] * residual < -kOnTheFit;
            if (!(is_passed || row < n_wanted) || is_taken_[place]) continue;
            is_taken_[place] = true;
            ++n_taken_;
            append_row(simplex_.rows, all, row, stride_);
            simplex_.rows.values.back() = residual;
            if (is_passed) {
                simplex_.rows.sides.back() = -all.sides[row];
                simplex_.add_dual(&all.bytes[row * stride_], -all.sides[row]);
            }
        }
        simplex_.balance();
        return n_taken_ > before;
    }

    double fit_at(const std::uint8_t* row) {
        const auto& weights = simplex_.in_basis(row);
        double fitted = 0;
        for (int k = 0; k < fit_.columns; ++k)
            if (simplex_.has_row(k) && std::abs(weights[k]) > QuantileSimplex::kZero)
                fitted += weights[k] * simplex_.rows.scores[simplex_.basis.rows[k]];
        return fitted;
    }

    const QuantileFit& fit_;
    const Index count_;
    const int stride_;
    QuantileSimplex simplex_;
    Index n_nearest_ = 0, n_taken_ = 0;
    std::vector<char> is_taken_;  // for each row after the nearest
};

inline void quantile_thresholds(const QuantileFit& fit, const BitRows& rows, double dual,
                                double* thresholds) {
    Refit refit(fit);
    for (Index i = 0; i < rows.count; ++i) thresholds[i] = refit.threshold(rows.row(i), dual);
}

}  // namespace senn::SENN_ISA
