// Every kernel, compiled for the instruction set that the including file has chosen.
#pragma once

#include "adaptive.h"
#include "bound.h"
#include "pgd.h"
#include "prototype.h"
#include "score.h"

namespace senn::SENN_ISA {

const Kernels kernels{topk_score, logits, screen, adaptive, pgd, prototype};

}  // namespace senn::SENN_ISA
