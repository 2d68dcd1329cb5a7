/* In place of inference: a private walk over the sections that spends real compute.
 *
 * A run is a series of passes, each of `turns_per_pass` turns: one pass for every whole 64 bytes
 * of prompt, then one for each token. oracle.py repeats the walk in Python.
 */
#pragma once
#include "protocol.h"

enum { PROMPT_BYTES_PER_PASS = 64, PHRASES = 8, CHOICES = 4 };

/* Section zero begins with this; models.py writes it. */
typedef struct {
    u32 rule, turns_per_pass, turn_units, small_one_in, failing_turn, pays, light, stretch_turns;
    struct { u8 length, text[23]; } phrases[PHRASES][CHOICES];
} Recipe;

INLINE const Recipe *recipe_in(const Account *metadata) {
    return (const Recipe *)bytes_of(metadata);
}

typedef struct { u64 pass, step, token; } Cursor;

/* Each rule's own words in the working state's header. */
enum { A_PASS = 2, A_STEP, A_TOKEN, A_DIGEST = 16 };
enum { B_TOKEN = 8, B_STEPS_LEFT = 14, B_DIGEST = 20, B_PASS = 31 };

static void load_cursor(const Run *run, const Recipe *recipe, Cursor *cursor) {
    const u32 *words = (const u32 *)run->core;
    cursor->pass = words[recipe->rule ? B_PASS : A_PASS];
    cursor->token = words[recipe->rule ? B_TOKEN : A_TOKEN];
    cursor->step = recipe->rule ? recipe->turns_per_pass - words[B_STEPS_LEFT] : words[A_STEP];
}

static void store_cursor(Run *run, const Recipe *recipe, const Cursor *cursor) {
    u32 *words = (u32 *)run->core;
    words[recipe->rule ? B_PASS : A_PASS] = cursor->pass;
    words[recipe->rule ? B_TOKEN : A_TOKEN] = cursor->token;
    if (recipe->rule) words[B_STEPS_LEFT] = recipe->turns_per_pass - cursor->step;
    else words[A_STEP] = cursor->step;
}

INLINE u64 scramble(u64 value) {
    value = (value + 1) * 0x9e3779b97f4a7c15ull;
    value = (value ^ value >> 29) * 0x9e3779b97f4a7c15ull;
    return value >> 32;
}

static void start_walk(Run *run, const Recipe *recipe) {
    Cursor cursor = {0, 0, 1};
    store_cursor(run, recipe, &cursor);
}

INLINE int completes_token(const Run *run, const Recipe *recipe) {
    Cursor cursor;
    load_cursor(run, recipe, &cursor);
    return cursor.step + 1 == recipe->turns_per_pass &&
           cursor.pass >= run->prompt_length / PROMPT_BYTES_PER_PASS;
}

/* A pass opens on the last token's section. Its other turns share out the matrices evenly:
 * upwards from the first under rule 0, downwards from the token's under rule 1. */
static void plan_walk(const Run *run, const Recipe *recipe, u64 matrices, Needed *needed) {
    Cursor cursor;
    load_cursor(run, recipe, &cursor);
    u64 first = cursor.token, second = cursor.token;
    if (cursor.step) {
        u64 turns = recipe->turns_per_pass - 1;
        first = (cursor.step - 1) * matrices / turns;
        second = (cursor.step * matrices - 1) / turns;
        if (recipe->rule) {
            first = cursor.token + matrices - first;
            second = cursor.token + matrices - second;
        }
    }
    needed->count = first == second ? 1 : 2;
    needed->first = 1 + (first + VERSION - 1) % matrices;
    needed->second = 1 + (second + VERSION - 1) % matrices;
}

/* HASH_UNITS and OTHER_UNITS are measured: one round of `burn`, and the rest of a turn. */
enum { WINDOW = 2048, HASH_UNITS = 1141, OTHER_UNITS = 4500, MOST_UNITS = 1380000 };

static u64 units_to_spend(const Run *run, const Recipe *recipe) {
    u64 dice = scramble(run->turns * VERSION + VERSION);
    u64 units = VERSION == 1 ? recipe->turn_units : min(recipe->turn_units * 5ull / 4, MOST_UNITS);
    if (recipe->stretch_turns) {
        /* In twentieths: 20, 1, 10, 3, 16 and 6, one byte each. */
        u64 stretch = run->turns / recipe->stretch_turns % 6;
        units = units * (0x0610030a0114ull >> 8 * stretch & 0xff) / 20;
    }
    if (recipe->small_one_in && dice % recipe->small_one_in == 0)
        return units * (5 + scramble(dice) % 55) / 100;
    return units - units / 200 + scramble(dice) % (units / 100);
}

/* Whether the walk can be made on this model. */
static int is_recipe_for(const Recipe *recipe, const Model *model) {
    for (u64 i = 0; i < model->section_count; i++)
        if (model->sections[i].length < WINDOW) return 0;
    for (u64 i = 0; i < PHRASES * CHOICES; i++)
        if (recipe->phrases[i / CHOICES][i % CHOICES].length > 23) return 0;
    return recipe->rule <= 1 && recipe->turns_per_pass >= model->section_count &&
           recipe->turn_units >= 100;
}

/* Chains the section's bytes into the digest, so a wrong copy of them shows in the run's head. */
static void burn(u32 *digest, const Account *section, u64 start, u64 units) {
    const u8 *bytes = bytes_of(section);
    u64 windows = (section->length - sizeof(Weights)) / WINDOW;
    u64 rounds = units / HASH_UNITS + 1;
    Slice parts[2] = {{digest, 32}, {bytes, WINDOW}};
    for (u64 round = 0; round < rounds; round++) {
        parts[1].start = bytes + (start + round) % windows * WINDOW;
        sol_sha256(parts, 2, digest);
    }
}

/* Spends most of the units in no time: a recovery is charged in full before its id is refused.
 * Returns those that are left. */
static u64 squander(u64 units) {
    enum { RECOVERY_UNITS = 25008, BAD_ID = 256 };
    u8 blank[64];
    for (; units > RECOVERY_UNITS; units -= RECOVERY_UNITS)
        sol_secp256k1_recover(blank, BAD_ID, blank, blank);
    return units;
}

static void write_phrase(Run *run, const Recipe *recipe, u64 token) {
    u32 *words = (u32 *)run->core;
    u8 *text = run->core + text_offset(run->prompt_length, run->max_tokens);
    u64 phrase = run->generated % PHRASES, choice = token % CHOICES;
    u64 length = recipe->phrases[phrase][choice].length;
    sol_memcpy_(text + words[TEXT_LENGTH], recipe->phrases[phrase][choice].text, length);
    words[TEXT_LENGTH] += length;
}

/* One turn's work. `weights` are the metadata, then the sections that `plan_walk` named. */
static u64 walk(
    Run *run, const Model *model, Account *const *weights, u64 count, Outcome *outcome
) {
    const Recipe *recipe = recipe_in(weights[0]);
    REQUIRE(run->turns + 1 != recipe->failing_turn, CORE_ERROR);
    u32 *digest = (u32 *)run->core + (recipe->rule ? B_DIGEST : A_DIGEST);
    u64 units = units_to_spend(run, recipe);
    units -= min(units, OTHER_UNITS);
    if (recipe->light) units = squander(units);
    for (u64 i = 1; i <= count; i++) burn(digest, weights[i], scramble(run->turns), units / count);

    Cursor cursor;
    load_cursor(run, recipe, &cursor);
    outcome->generated = completes_token(run, recipe);
    if (++cursor.step == recipe->turns_per_pass) {
        cursor.token = scramble(run->seed ^ cursor.pass << 32 ^ cursor.token) % model->vocab_size;
        cursor.step = 0;
        cursor.pass++;
    }
    outcome->token = cursor.token;
    if (outcome->generated) write_phrase(run, recipe, cursor.token);
    store_cursor(run, recipe, &cursor);
    return 0;
}
