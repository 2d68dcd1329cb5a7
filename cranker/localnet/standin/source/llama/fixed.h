/* Fixed-point arithmetic. A Qn number is the real one times 2^n. Overflow wraps, which spoils a
 * model's text and nothing else: no index is ever taken from these results. */
#pragma once
#include "layout.h"

static u64 square_root(u64 n) {
    u64 root = 0;
    for (u64 bit = 1ull << 62; bit; bit >>= 2) {
        u64 trial = root + bit;
        root >>= 1;
        if (n >= trial) {
            n -= trial;
            root += bit;
        }
    }
    return root;
}

/* e^-x, from Q20 to Q30. */
INLINE u64 exp_negative(const Tables *tables, u64 x) {
    const u64 LOG2_E = 24204406; /* Q24 */
    if (x >= 21 << 20) return 0;
    u64 halvings = x * LOG2_E >> 24;
    const u32 *pair = &tables->halvings[halvings >> 12 & 255];
    u64 above = pair[0], below = pair[1];
    return (above - ((above - below) * (halvings & 4095) >> 12)) >> (halvings >> 20);
}

INLINE i64 silu(const Tables *tables, i64 x) {
    u64 falling = exp_negative(tables, x < 0 ? -x : x), one = 1 << 30;
    return x * (i64)(((x < 0 ? falling : one) << 24) / (one + falling)) >> 24;
}

INLINE i32 to_cache(i64 x) {
    const i64 MOST = 0x7fffffff;
    return x > MOST ? MOST : x < -MOST ? -MOST : x;
}

INLINE i64 weigh(const Row *row, u64 column, i64 x) {
    return ((i64)row->values[column] - BIAS) * x >> (row->shift & 63);
}

static void normalize(i64 *out, const i64 *x, const Row *gains, u64 length) {
    const u64 EPSILON = 42950; /* 1e-5, Q32 */
    u64 squares = 0;
    for (u64 i = 0; i < length; i++) squares += (u64)(x[i] * x[i]) >> 8;
    i64 inverse = (1ull << 44) / (square_root((squares / length + EPSILON) << 8) | 1);
    for (u64 i = 0; i < length; i++) out[i] = weigh(gains, i, x[i] * inverse >> 24);
}

/* Adds `rows` rows times `x` to `out`. Nearly all of a large model's units are spent here. */
static void add_products(i64 *out, const i64 *x, const Row *row, u64 rows, u64 columns) {
    const i64 *end = x + columns, *end_of_sixteens = x + (columns & ~15ull);
    i64 bias = 0;
    for (const i64 *each = x; each < end; each++) bias += *each * BIAS;
    for (; rows; rows--) {
        const u16 *weight = row->values;
        const i64 *each = x;
        i64 sum = -bias;
        for (; each < end_of_sixteens; each += 16, weight += 16)
#pragma unroll
            for (int i = 0; i < 16; i++) sum += weight[i] * each[i];
        for (; each < end; each++) sum += *weight++ * *each;
        *out++ += sum >> (row->shift & 63);
        row = (const Row *)weight;
    }
}
