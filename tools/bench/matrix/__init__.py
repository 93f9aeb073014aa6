"""`make bench`: runs infermux-bench over a matrix of cases, beside Triton, and judges the targets."""
