// Every kernel, compiled for the instruction set that the including file has chosen.
#pragma once

#include "adaptive.h"
#include "exact.h"
#include "greedy_sets.h"
#include "head_pass.h"
#include "lasso.h"
#include "martingales.h"
#include "pgd.h"
#include "prototype.h"
#include "prune_labels.h"
#include "quantile_thresholds.h"
#include "reading.h"
#include "regression.h"
#include "score.h"
#include "softmax.h"

namespace senn::SENN_ISA {

const Kernels kernels{widen_halves,
                      largest_size,
                      keyed_sums,
                      rounded_sums,
                      coarse_moments,
                      softmax_scores,
                      softmax_sets,
                      topk_score,
                      logits,
                      sparse_logits,
                      gradient,
                      prune_labels,
                      adaptive,
                      greedy,
                      greedy_sets,
                      pgd,
                      prototype,
                      exact,
                      make_lasso,
                      make_regression,
                      head_pass,
                      quantile_fit,
                      quantile_thresholds,
                      bet};

}  // namespace senn::SENN_ISA
