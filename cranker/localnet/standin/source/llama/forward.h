/* The forward pass and the sampler, as steps that can stop after any item. */
#pragma once
#include "fixed.h"

INLINE u64 cache_offset(const Llama *llama, u64 position) {
    return (llama->state->place.layer * llama->positions + position) * llama->kv_dim;
}

static void rotate(const Llama *llama, i64 *vector, u64 length) {
    u64 pairs = llama->head_size / 2;
    const Rotation *rotations = llama->rotations + llama->state->place.position * pairs;
    for (u64 i = 0; i < length / 2; i++, vector += 2) {
        i64 cos = rotations[i % pairs].cos, sin = rotations[i % pairs].sin;
        i64 a = vector[0], b = vector[1];
        vector[0] = (a * cos - b * sin) >> 30;
        vector[1] = (a * sin + b * cos) >> 30;
    }
}

static void cache_spare(const Llama *llama, i32 *cache) {
    cache += cache_offset(llama, llama->state->place.position);
    for (u64 i = 0; i < llama->kv_dim; i++) cache[i] = to_cache(llama->spare[i]);
}

/* These two are out of line, so that their loops have the ten registers to themselves. */
OUT_OF_LINE i64 match(const i64 *query, const i64 *end, const i32 *key) {
    i64 sum = 0;
    for (; query < end; query += 2, key += 2) sum += query[0] * key[0] + query[1] * key[1];
    return sum >> 20;
}

OUT_OF_LINE void blend_pair(
    i64 *out, const i64 *share, const i64 *end, const i32 *value, u64 stride
) {
    i64 first = 0, second = 0;
    for (; share < end; share++, value += stride) {
        first += *share * value[0];
        second += *share * value[1];
    }
    out[0] = first >> 24;
    out[1] = second >> 24;
}

/* One head's attention over every position so far, into its part of `normed`. */
static void attend(const Llama *llama, u64 head) {
    u64 size = llama->head_size, stride = llama->kv_dim, total = 0;
    u64 kv_head = head / (llama->model->heads / llama->model->kv_heads);
    u64 start = cache_offset(llama, 0) + kv_head * size;
    const i64 *query = llama->query + head * size;
    const i32 *key = llama->keys + start;
    i64 *scores = llama->scores, *end = scores + llama->state->place.position + 1;
    i64 scale = (1ull << 40) / square_root(size << 40), best = -(1ll << 62);
    for (i64 *score = scores; score < end; score++, key += stride) {
        *score = match(query, query + size, key) * scale >> 20;
        if (*score > best) best = *score;
    }
    for (i64 *score = scores; score < end; score++)
        total += *score = exp_negative(llama->tables, best - *score);
    for (i64 *score = scores; score < end; score++) *score = ((u64)*score << 24) / (total | 1);
    for (u64 i = 0; i < size; i += 2)
        blend_pair(llama->normed + head * size + i, scores, end, llama->values + start + i, stride);
}

/* SplitMix64: the draw depends only on the run's seed and the position. */
INLINE u64 draw(u64 seed, u64 position) {
    u64 value = seed + (position + 1) * 0x9e3779b97f4a7c15ull;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ull;
    value = (value ^ value >> 27) * 0x94d049bb133111ebull;
    return value ^ value >> 31;
}

static void find_best(const Llama *llama, u64 first, u64 end) {
    State *state = llama->state;
    const i64 *logits = llama->logits;
    u64 choice = first ? state->choice : 0;
    i64 best = logits[choice];
    for (u64 token = first; token < end; token++)
        if (logits[token] > best) best = logits[choice = token];
    state->choice = choice;
    state->best = best;
    state->mass = 0;
}

/* Each logit becomes the running sum of the softmax's numerators. */
static void weigh_logits(const Llama *llama, u64 first, u64 end) {
    State *state = llama->state;
    u64 mass = state->mass, best = state->best, temperature = state->temperature_q16;
    for (i64 *logit = llama->logits + first; logit < llama->logits + end; logit++)
        *logit = mass += exp_negative(llama->tables, ((best - *logit) << 16) / temperature);
    state->mass = mass;
}

/* The choice is the first token whose running sum passes a drawn share of the whole. */
static void pick(const Llama *llama, u64 first, u64 end) {
    State *state = llama->state;
    u64 share_q16 = draw(llama->run->seed, state->place.position) >> 48;
    i64 mark = state->mass * share_q16 >> 16;
    for (u64 token = first; token < end; token++)
        if (llama->logits[token] > mark && (!token || llama->logits[token - 1] <= mark))
            state->choice = token;
}

static void multiply(const Llama *llama, const Row *rows, u64 first, u64 count) {
    u64 step = llama->state->place.step;
    i64 *out = llama->spare;
    if (step == QUERY) out = llama->query;
    if (step == GATE) out = llama->gate;
    if (step == UP) out = llama->up;
    if (step == CLASSIFY) out = llama->logits;
    if (step == OUTPUT || step == DOWN) out = llama->residual;
    else sol_memset_(out + first, 0, count * sizeof *out);
    const i64 *x = step == DOWN ? llama->gate : llama->normed;
    add_products(out + first, x, rows, count, llama->steps[step].columns);
}

/* The next `count` items of the run's step. `rows` are theirs, if the step has a matrix. */
OUT_OF_LINE void compute(const Llama *llama, const Row *rows, u64 count) {
    u64 first = llama->state->place.item, end = first + count;
    switch (llama->state->place.step) {
    case EMBED:
        for (u64 i = 0; i < llama->dim; i++) llama->residual[i] = weigh(rows, i, 1 << 20);
        return;
    case ATTENTION_NORM: case FEED_NORM: case FINAL_NORM:
        return normalize(llama->normed, llama->residual, rows, llama->dim);
    case CACHE_KEY:
        rotate(llama, llama->query, llama->dim);
        rotate(llama, llama->spare, llama->kv_dim);
        return cache_spare(llama, llama->keys);
    case CACHE_VALUE: return cache_spare(llama, llama->values);
    case ATTEND:
        for (u64 head = first; head < end; head++) attend(llama, head);
        return;
    case SILU:
        for (u64 i = first; i < end; i++)
            llama->gate[i] = silu(llama->tables, llama->gate[i]) * llama->up[i] >> 20;
        return;
    case FIND_BEST: return find_best(llama, first, end);
    case WEIGH: return weigh_logits(llama, first, end);
    case PICK: return pick(llama, first, end);
    default: return multiply(llama, rows, first, count);
    }
}
