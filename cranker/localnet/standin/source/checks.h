/* The checks of an account list that many instructions share. */
#pragma once
#include "protocol.h"

/* `roles` has a letter for each account before the closing two: S signs and is writable,
 * s signs, W is writable, r is read. */
static u64 check_roles(const Call *call, const char *roles, u64 count) {
    REQUIRE(call->account_count == count + 2, INVALID_ACCOUNT);
    for (u64 i = 0; i < count; i++) {
        const Account *account = call->accounts[i];
        if (roles[i] == 'S' || roles[i] == 's') REQUIRE(account->signer, MISSING_SIGNATURE);
        if (roles[i] == 'S' || roles[i] == 'W') REQUIRE(account->writable, INVALID_ACCOUNT);
    }
    return 0;
}

static u64 check_type(const Call *call, u64 index, u64 tag, u64 least_length) {
    const Account *account = call->accounts[index];
    REQUIRE(same(&account->owner, call->program), INVALID_OWNER);
    REQUIRE(account->length >= 8 && *(const u64 *)account->data == tag, INVALID_ACCOUNT);
    return account->length >= least_length ? 0 : INVALID_SIZE;
}

static u64 check_section(const Call *call, u64 index, const Model *model, u64 section) {
    const Account *account = call->accounts[index];
    REQUIRE(same(&account->address, &model->sections[section].address), INVALID_WEIGHTS);
    TRY(check_type(call, index, WEIGHTS_TAG, sizeof(Weights)));
    REQUIRE(account->length == sizeof(Weights) + model->sections[section].length, INVALID_WEIGHTS);
    return 0;
}

static u64 check_system_program(const Call *call, u64 index) {
    return same(&call->accounts[index]->address, &SYSTEM_PROGRAM) ? 0 : INVALID_ACCOUNT;
}

/* A keypair account that the System program has just made for us. */
static u64 check_new(const Call *call, const Account *account, u64 length) {
    REQUIRE(same(&account->owner, call->program), INVALID_OWNER);
    REQUIRE(account->length == length, INVALID_SIZE);
    return *(const u64 *)account->data ? ALREADY_INITIALIZED : 0;
}

static int is_utf8(const u8 *text, u64 length) {
    for (u64 at = 0; at < length;) {
        u64 lead = text[at++];
        if (lead < 0x80) continue;
        u64 more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1, code = lead & 0x3f >> more;
        if (lead < 0xc2 || lead > 0xf4 || more > length - at) return 0;
        u64 least = more == 3 ? 0x10000 : more == 2 ? 0x800 : 0x80;
        for (; more; more--) {
            if (text[at] >> 6 != 2) return 0;
            code = code << 6 | (text[at++] & 0x3f);
        }
        if (code < least || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return 0;
    }
    return 1;
}
