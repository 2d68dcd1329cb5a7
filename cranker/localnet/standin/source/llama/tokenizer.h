/* Byte-pair encoding as llama2.c does it, in pieces small enough for a turn. */
#pragma once
#include "layout.h"

/* One of the prompt's token ids. Until no merge is left, its upper half holds one more than the
 * token that it would make with the next. */
typedef struct { u16 token, merged; } Symbol;

enum { LOOKUP_UNITS = 1200, SCAN_UNITS = 24 };

INLINE Symbol *symbols_of(const Llama *llama) {
    return (Symbol *)(llama->run->core + prompt_ids_offset(llama->run->prompt_length));
}

INLINE const u8 *text_of(const Llama *llama, u64 token) {
    return llama->texts + llama->entries[token].offset;
}

INLINE i64 order_of(const Llama *llama, u64 token, const u8 *text, u64 length) {
    u64 its_length = llama->entries[token].length;
    i64 order = compare(text_of(llama, token), text, min(its_length, length));
    return order ? order : (i64)(its_length - length);
}

INLINE int is_in_bounds(const Entry *entry, u64 text_bytes) {
    return entry->length <= MAX_TOKEN_TEXT && (u64)entry->offset + entry->length <= text_bytes;
}

/* Whether entries `first` to `end` of the order name texts that are in bounds and ascending. */
static int are_entries_valid(const Llama *llama, u64 first, u64 end) {
    u64 start = llama->texts - (const u8 *)llama->tables, length = llama->model->sections[0].length;
    if (start > length) return 0;
    for (u64 i = first; i < end; i++) {
        u64 token = llama->order[i];
        if (token >= llama->model->vocab_size) return 0;
        /* The order might name a token twice, so each entry is also checked by its own id. */
        if (!is_in_bounds(&llama->entries[token], length - start)) return 0;
        if (!is_in_bounds(&llama->entries[i], length - start)) return 0;
        u64 its_length = llama->entries[token].length;
        if (i && order_of(llama, llama->order[i - 1], text_of(llama, token), its_length) > 0)
            return 0;
    }
    return 1;
}

/* One more than the token with this text, or zero. */
static u64 look_up(const Llama *llama, const u8 *text, u64 length) {
    for (u64 low = 0, high = llama->model->vocab_size; low < high;) {
        u64 middle = (low + high) / 2, token = llama->order[middle];
        i64 order = order_of(llama, token, text, length);
        if (!order) return token + 1;
        if (order < 0) low = middle + 1;
        else high = middle;
    }
    return 0;
}

static void pair_with_next(const Llama *llama, u64 index) {
    Symbol *symbol = &symbols_of(llama)[index];
    symbol->merged = 0;
    if (!index || index + 1 == llama->state->prompt_tokens) return;
    u8 text[2 * MAX_TOKEN_TEXT];
    u64 first = llama->entries[symbol[0].token].length;
    u64 second = llama->entries[symbol[1].token].length;
    sol_memcpy_(text, text_of(llama, symbol[0].token), first);
    sol_memcpy_(text + first, text_of(llama, symbol[1].token), second);
    symbol->merged = look_up(llama, text, first + second);
}

static void push_token(const Llama *llama, u64 token) {
    u64 index = llama->state->prompt_tokens++;
    symbols_of(llama)[index].token = token < llama->model->vocab_size ? token : UNKNOWN_TOKEN;
    if (index) pair_with_next(llama, index - 1);
}

static void push_character(const Llama *llama, const u8 *bytes, u64 length) {
    u64 found = look_up(llama, bytes, length);
    if (found) push_token(llama, found - 1);
    else for (u64 i = 0; i < length; i++) push_token(llama, FIRST_BYTE_TOKEN + bytes[i]);
}

/* The next character becomes a token, or one for each of its bytes. Returns the units. */
static u64 split_character(const Llama *llama) {
    State *state = llama->state;
    const u8 *next = llama->run->core + CORE_HEADER + state->place.item;
    u64 left = state->prompt_length - state->place.item, length = 0;
    if (!state->prompt_tokens) {
        push_token(llama, START_TOKEN);
        if (left) push_character(llama, (const u8 *)" ", 1);
    } else if (left) {
        for (length = 1; length < min(left, 4) && next[length] >> 6 == 2;) length++;
        push_character(llama, next, length);
        state->place.item += length;
    } else {
        state->place.step = MERGE;
    }
    return (length + 2) * LOOKUP_UNITS;
}

/* Makes the best merge, the first among equals, or else moves on. Returns the units. */
static u64 merge_best_pair(const Llama *llama) {
    State *state = llama->state;
    Symbol *symbols = symbols_of(llama);
    u64 count = state->prompt_tokens, best = 0, best_rank = ~0ull;
    for (u64 i = 1; i < count; i++) {
        u64 merged = symbols[i].merged;
        if (merged && llama->entries[merged - 1].rank < best_rank) {
            best = i;
            best_rank = llama->entries[merged - 1].rank;
        }
    }
    if (best) {
        symbols[best].token = symbols[best].merged - 1;
        sol_memmove_(&symbols[best + 1], &symbols[best + 2], (count - best - 2) * sizeof(Symbol));
        state->prompt_tokens--;
        pair_with_next(llama, best - 1);
        pair_with_next(llama, best);
    } else {
        state->place.step = EMBED;
        state->place.item = 0;
        state->place.token = START_TOKEN;
    }
    return count * SCAN_UNITS + 2 * LOOKUP_UNITS;
}

static void tokenize(const Llama *llama, u64 units) {
    const u64 LARGEST_PIECE = (MAX_PROMPT + 2) * SCAN_UNITS + 2 * LOOKUP_UNITS;
    const Place *place = &llama->state->place;
    while (place->step < EMBED && units >= LARGEST_PIECE)
        units -= place->step == SPLIT ? split_character(llama) : merge_best_pair(llama);
}

INLINE u64 hex_digit(u64 character) { return (character & 15) + 9 * (character >> 6 & 1); }

/* Appends a token's text to the run's. A text such as <0x0A> stands for that one byte. */
static void write_text(const Llama *llama, u64 previous, u64 token) {
    Run *run = llama->run;
    const u8 *text = text_of(llama, token);
    u64 length = llama->entries[token].length;
    u8 byte;
    if (previous == START_TOKEN && length && text[0] == ' ') text++, length--;
    if (length == 6 && !compare(text, "<0x", 3) && text[5] == '>') {
        byte = hex_digit(text[3]) << 4 | hex_digit(text[4]);
        text = &byte;
        length = 1;
    }
    u8 *output = run->core + text_offset(run->prompt_length, run->max_tokens);
    sol_memcpy_(output + llama->state->text_length, text, length);
    llama->state->text_length += length;
}
