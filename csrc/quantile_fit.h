// The interface of quantile regression on columns of 0 and 1.
// senn_fast/conformal/calibrators/quantile_program.py states its maths.
#pragma once

#include "kernels.h"

namespace senn {

// Rows whose columns are bits: column j is bit j % 8 of the row's byte j / 8.
struct BitRows {
    const std::uint8_t* bytes;
    Index count;
    int columns;

    int stride() const { return (columns + 7) / 8; }
    const std::uint8_t* row(Index i) const { return bytes + i * stride(); }
};

// `untied` are the scores, each moved a little so that no two are equal. They steer the simplex,
// and the scores themselves give its results. Both should be of the order of 1.
struct QuantileProblem {
    BitRows rows;
    const double *scores, *untied;
    double alpha;
};

// The rows that a fit passes through, one in each slot. Slot k starts with no row, and then holds
// the coefficient of column k at 0. That of a column which others add up to stays so.
struct QuantileBasis {
    static constexpr Index kNoRow = -1;

    std::vector<Index> rows;
    std::vector<double> duals;
    // (columns, slots padded). Its column k moves the fit by 1 in slot k, and by 0 in the others.
    BufferOf<double> inverse;
    std::vector<double> squared_norms;  // of those columns
};

// Rows, with where each lies from a fit.
struct Residuals {
    std::vector<std::uint8_t> bytes;
    std::vector<double> values;
    std::vector<double> sides;  // 1 above the fit, -1 below it, and 0 in the basis
    std::vector<double> scores;
};

// An optimal fit. Its rows are sorted: those of the basis, and then the others, nearest first.
struct QuantileFit {
    int columns;
    double alpha;
    QuantileBasis basis;
    Residuals rows;
};

}  // namespace senn
