/* Cuts a run into turns. A turn ends with its pass, or where it would need a third section or more
 * than TURN_UNITS. Costs come from the shape alone, so its sections are known before any work. */
#pragma once
#include "forward.h"
#include "tokenizer.h"

enum { TURN_UNITS = 1360000 };

/* The most units that one item of a step takes, measured; a test holds every turn to the limit. */
static u64 item_units(const Llama *llama, const Place *place) {
    u64 columns = llama->steps[place->step].columns, head = llama->head_size;
    switch (place->step) {
    case EMBED: return 16 * columns;
    case ATTENTION_NORM: case FEED_NORM: case FINAL_NORM: return 400 + 28 * columns;
    case CACHE_KEY: return 20 * llama->dim + 40 * llama->kv_dim;
    case CACHE_VALUE: return 20 * llama->kv_dim;
    case ATTEND: return 400 + 12 * head + (place->position + 1) * (62 + 17 * head);
    case SILU: return 50;
    case FIND_BEST: return 14;
    case WEIGH: return 40;
    case PICK: return 14;
    default: return 26 + columns / 16 * 77 + columns % 16 * 8;
    }
}

typedef struct { u64 count, section, offset; } Task;

/* Where the place's row is. Returns the bytes from there to the end of its section. */
static u64 locate(const Llama *llama, const Place *place, Task *task) {
    const Matrix *matrix = &llama->steps[place->step];
    const Section *section = &llama->model->sections[1];
    u64 row = place->step == EMBED ? place->token : place->item;
    u64 offset = matrix->offset + place->layer * llama->layer_bytes + row * row_bytes(matrix);
    for (task->section = 1; offset >= section->length; task->section++) offset -= section++->length;
    task->offset = offset;
    return section->length - offset;
}

static int admit(Needed *needed, u64 section) {
    if (!needed->count) needed->count = 1, needed->first = section;
    if (section == needed->first) return 1;
    if (needed->count == 1) needed->count = 2, needed->second = section;
    return section == needed->second;
}

/* As many items as the turn has units and sections for. False when that is none. */
static int next_task(
    const Llama *llama, const Place *place, u64 *units, Needed *needed, Task *task
) {
    if (place->step == PASS_DONE) return 0;
    const Matrix *matrix = &llama->steps[place->step];
    u64 each = item_units(llama, place);
    u64 overhead = 400 + 18 * llama->model->section_count + 7 * matrix->columns;
    if (*units < overhead + each) return 0;
    u64 left = place->step == EMBED ? 1 : matrix->items - place->item;
    task->count = min(left, (*units - overhead) / each);
    task->section = task->offset = 0;
    if (matrix->columns) {
        task->count = min(task->count, locate(llama, place, task) / row_bytes(matrix));
        if (!admit(needed, task->section)) return 0;
    }
    *units -= overhead + task->count * each;
    return 1;
}

/* A pass over the prompt needs no logits: its next token is known. */
INLINE int is_in_prompt(const State *state) {
    return state->place.step < EMBED || state->place.position + 1 < state->prompt_tokens;
}

static void move_on(const Llama *llama, Place *place, u64 count) {
    u64 step = place->step;
    place->item += count;
    if (step != EMBED && place->item < llama->steps[step].items) return;
    place->item = 0;
    place->step++;
    if (step == DOWN && ++place->layer < llama->model->layers) {
        place->step = ATTENTION_NORM;
    } else if (step == DOWN) {
        place->layer = 0;
        if (is_in_prompt(llama->state)) place->step = PASS_DONE;
    } else if (step == FIND_BEST && !llama->state->temperature_q16) {
        place->step = PASS_DONE;
    }
}

/* The matrix sections in the order of their first use. A turn that uses none names the first. */
static void plan_turn(const Llama *llama, Needed *needed) {
    Place place;
    Task task;
    u64 units = TURN_UNITS;
    sol_memcpy_(&place, &llama->state->place, sizeof place);
    needed->count = 0;
    if (place.step >= EMBED)
        while (next_task(llama, &place, &units, needed, &task)) move_on(llama, &place, task.count);
    if (!needed->count) admit(needed, 1);
}

static void end_pass(const Llama *llama, Outcome *outcome) {
    State *state = llama->state;
    Place *place = &state->place;
    u64 token = state->choice;
    if (is_in_prompt(state)) {
        token = symbols_of(llama)[place->position + 1].token;
    } else if (token == START_TOKEN || token == END_TOKEN) {
        outcome->ended = 1;
    } else {
        write_text(llama, place->token, token);
        outcome->generated = 1;
        outcome->token = token;
    }
    place->token = token;
    place->step = EMBED;
    if (++place->position == llama->model->context_length) outcome->ended = 1;
}

/* `sections` are those that `plan_turn` named. */
static void infer(const Llama *llama, Account *const *sections, Outcome *outcome) {
    Place *place = &llama->state->place;
    if (place->step < EMBED) {
        tokenize(llama, TURN_UNITS);
        outcome->ended = place->step == EMBED && llama->state->prompt_tokens > llama->positions;
        return;
    }
    Task task;
    Needed needed = {0, 0, 0};
    for (u64 units = TURN_UNITS; next_task(llama, place, &units, &needed, &task);) {
        const Account *section = sections[task.section && task.section != needed.first];
        compute(llama, (const Row *)(bytes_of(section) + task.offset), task.count);
        move_on(llama, place, task.count);
    }
    if (place->step == PASS_DONE) end_pass(llama, outcome);
}
