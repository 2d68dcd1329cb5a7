/* Where a Llama's tables, matrices and working state are. packing.py writes the same layout. */
#pragma once
#include "../protocol.h"

#define LLAMA_TAG 0x32414d414c4c5453ull /* STLLAMA2 */

/* Section zero. After it come the rotations, the entries, their order by text, and the texts. */
typedef struct {
    u64 tag;
    u32 own_classifier;
    u32 halvings[257]; /* 2^(-i/256), Q30 */
} Tables;

typedef struct { i32 cos, sin; } Rotation; /* Q30 */
typedef struct { u32 offset; u16 length, rank; } Entry; /* Rank 0 merges first. */

/* Weight i is (values[i] - BIAS) / 2^shift. The bias spares each product a sign extension. */
typedef struct { u16 shift, values[]; } Row;
enum { BIAS = 32768 };

/* A run's work, in order. The steps that read a matrix have it stored in the same order. */
enum {
    SPLIT, MERGE, EMBED,
    ATTENTION_NORM, QUERY, KEY, CACHE_KEY, VALUE, CACHE_VALUE, ATTEND, OUTPUT,
    FEED_NORM, GATE, UP, SILU, DOWN,
    FINAL_NORM, CLASSIFY, FIND_BEST, WEIGH, PICK, PASS_DONE,
};
enum { UNKNOWN_TOKEN, START_TOKEN, END_TOKEN, FIRST_BYTE_TOKEN };

typedef struct { u32 position, layer, step, item, token; } Place;

/* The working state's header. */
typedef struct {
    u64 tag;
    Place place;
    u32 prompt_length, prompt_tokens, max_tokens, temperature_q16, generated, text_length, choice;
    i64 best;
    u64 mass;
} State;

/* `columns` is zero for a step without a matrix. `offset` is that of the first layer's, in the
 * matrix sections laid end to end. */
typedef struct { u64 items, columns, offset; } Matrix;

typedef struct {
    const Model *model;
    u64 dim, kv_dim, head_size, layer_bytes, matrix_bytes;
    Matrix steps[PASS_DONE];
    const Tables *tables;
    const Rotation *rotations;
    const Entry *entries;
    const u16 *order;
    const u8 *texts;
    /* Only in a run. Activations and the cache are Q20. */
    Run *run;
    State *state;
    u64 positions;
    i64 *residual, *normed, *query, *spare, *gate, *up, *logits, *scores;
    i32 *keys, *values;
} Llama;

INLINE int is_llama(const Account *metadata) {
    return metadata->length >= sizeof(Weights) + sizeof(Tables) &&
           ((const Tables *)bytes_of(metadata))->tag == LLAMA_TAG;
}

INLINE u64 row_bytes(const Matrix *matrix) { return sizeof(Row) + 2 * matrix->columns; }

static void add_step(Llama *llama, u64 step, u64 items, u64 columns) {
    Matrix *matrix = &llama->steps[step];
    matrix->items = items;
    matrix->columns = columns;
    matrix->offset = llama->matrix_bytes;
    if (columns) llama->matrix_bytes += items * row_bytes(matrix);
}

static void lay_out_matrices(Llama *llama) {
    const Model *model = llama->model;
    u64 dim = llama->dim, hidden = model->hidden_dim, vocab = model->vocab_size;
    llama->matrix_bytes = 0;
    add_step(llama, EMBED, vocab, dim);
    add_step(llama, ATTENTION_NORM, 1, dim);
    add_step(llama, QUERY, dim, dim);
    add_step(llama, KEY, llama->kv_dim, dim);
    add_step(llama, CACHE_KEY, 1, 0);
    add_step(llama, VALUE, llama->kv_dim, dim);
    add_step(llama, CACHE_VALUE, 1, 0);
    add_step(llama, ATTEND, model->heads, 0);
    add_step(llama, OUTPUT, dim, dim);
    add_step(llama, FEED_NORM, 1, dim);
    add_step(llama, GATE, hidden, dim);
    add_step(llama, UP, hidden, dim);
    add_step(llama, SILU, hidden, 0);
    add_step(llama, DOWN, dim, hidden);
    llama->layer_bytes = llama->matrix_bytes - llama->steps[ATTENTION_NORM].offset;
    llama->matrix_bytes += (model->layers - 1) * llama->layer_bytes;
    add_step(llama, FINAL_NORM, 1, dim);
    add_step(llama, CLASSIFY, vocab, dim);
    if (!llama->tables->own_classifier) {
        llama->matrix_bytes = llama->steps[CLASSIFY].offset;
        llama->steps[CLASSIFY].offset = 0;
    }
    for (u64 step = FIND_BEST; step <= PICK; step++) add_step(llama, step, vocab, 0);
}

static void lay_out_model(Llama *llama, const Model *model, const Account *metadata) {
    llama->model = model;
    llama->dim = model->dim;
    llama->head_size = llama->dim / model->heads;
    llama->kv_dim = llama->head_size * model->kv_heads;
    llama->tables = (const Tables *)bytes_of(metadata);
    llama->rotations = (const Rotation *)(llama->tables + 1);
    u64 rotations = model->context_length * llama->head_size / 2;
    llama->entries = (const Entry *)(llama->rotations + rotations);
    llama->order = (const u16 *)(llama->entries + model->vocab_size);
    llama->texts = (const u8 *)(llama->order + model->vocab_size);
    lay_out_matrices(llama);
}

static void lay_out_run(Llama *llama, Run *run) {
    const Model *model = llama->model;
    u64 prompt = run->prompt_length;
    llama->run = run;
    llama->state = (State *)run->core;
    llama->positions = positions_for(model, prompt, run->max_tokens);
    llama->residual = (i64 *)(run->core + vectors_offset(prompt, run->max_tokens));
    llama->normed = llama->residual + llama->dim;
    llama->query = llama->normed + llama->dim;
    llama->spare = llama->query + llama->dim;
    llama->gate = llama->spare + llama->dim;
    llama->up = llama->gate + model->hidden_dim;
    llama->logits = llama->up + model->hidden_dim;
    llama->scores = llama->logits + model->vocab_size;
    llama->keys = (i32 *)(llama->scores + llama->positions);
    llama->values = llama->keys + model->layers * llama->positions * llama->kv_dim;
}

static int is_between_rows(const Llama *llama, u64 offset) {
    u64 first_layer = llama->steps[ATTENTION_NORM].offset;
    if (offset >= first_layer && offset < llama->steps[FINAL_NORM].offset)
        offset = first_layer + (offset - first_layer) % llama->layer_bytes;
    for (u64 step = EMBED; step <= CLASSIFY; step++) {
        const Matrix *matrix = &llama->steps[step];
        if (matrix->columns && offset - matrix->offset < matrix->items * row_bytes(matrix))
            return (offset - matrix->offset) % row_bytes(matrix) == 0;
    }
    return 0;
}

/* Whether the matrix sections hold exactly this shape's rows, and cut none in two. */
static int do_sections_fit(const Llama *llama) {
    u64 offset = 0;
    for (u64 i = 1; i < llama->model->section_count; i++) {
        if (!is_between_rows(llama, offset)) return 0;
        offset += llama->model->sections[i].length;
    }
    return offset == llama->matrix_bytes;
}
