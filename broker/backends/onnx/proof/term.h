/*
 * Symbolic integers: the sizes of tensors, and what a graph computes from them. Each is made once and in a
 * normal form, so equal pointers mean equal numbers. Different pointers mean nothing.
 */
#pragma once

#include "broker/backends/onnx/proof/analysis.h"

struct term {
    struct term_key {
        int64_t operation;
        int64_t number; /* a constant, the index of an input, or what tells unknowns apart */
        int64_t axis;
        const struct term *left, *right;
    } key;
    size_t serial;
    int64_t least;    /* a lower bound, or INT64_MIN */
    int64_t sample;   /* its value for a request of one row and of usual sizes, or a guess */
    unsigned factors; /* a bit for each enum factor that it depends on */
    unsigned depth;
    bool is_opaque; /* it cannot be computed from a request */
    uint16_t step;  /* 1 more than its place in the conditions, once it is there */
};

const struct term *term_constant(struct analysis *analysis, int64_t number);

/* A number that is the same in a batch and in each member's own run. */
const struct term *term_unknown(struct analysis *analysis, int64_t least);

/* An input's rank, the size of one of its axes, or its only element. */
const struct term *term_of_input(struct analysis *analysis, enum operation operation, size_t input, int axis);

/* Makes one of the analysis' factors: the size of this axis of this input. */
void term_declare_factor(struct analysis *analysis, enum factor factor, size_t input, int axis);

const struct term *term_add(struct analysis *analysis, const struct term *a, const struct term *b);
const struct term *term_subtract(struct analysis *analysis, const struct term *a, const struct term *b);
const struct term *term_multiply(struct analysis *analysis, const struct term *a, const struct term *b);
const struct term *term_divide(struct analysis *analysis, const struct term *a, const struct term *b);
const struct term *term_less(struct analysis *analysis, const struct term *a, const struct term *b);
const struct term *term_equal(struct analysis *analysis, const struct term *a, const struct term *b);
const struct term *term_max(struct analysis *analysis, const struct term *a, const struct term *b);
const struct term *term_min(struct analysis *analysis, const struct term *a, const struct term *b);
const struct term *term_plus(struct analysis *analysis, const struct term *a, int64_t number);

/* 1 for 0, and else 0. */
const struct term *term_not(struct analysis *analysis, const struct term *a);

/* `condition` is 0 or 1. */
const struct term *term_select(struct analysis *analysis, const struct term *condition,
                               const struct term *then, const struct term *otherwise);

/* The exact quotient, if `b`'s factors are among `a`'s. Otherwise NULL. */
const struct term *term_cancel(struct analysis *analysis, const struct term *a, const struct term *b);

/*
 * What is left of a product without its rows and lengths. NULL if it depends on those in any other way than
 * as factors.
 */
const struct term *term_shared_part(struct analysis *analysis, const struct term *a);

static inline bool term_is_constant(const struct term *term)
{
    return term->key.operation == OPERATION_CONSTANT;
}

static inline bool term_is(const struct term *term, int64_t number)
{
    return term_is_constant(term) && term->key.number == number;
}
