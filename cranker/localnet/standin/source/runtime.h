/* What Solana gives a program: its input, its syscalls, and calls to other programs. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int i32;
typedef long long i64;

#define INLINE static inline __attribute__((always_inline))
#define OUT_OF_LINE static __attribute__((noinline))
#define TRY(step) do { u64 error_ = (step); if (error_) return error_; } while (0)
#define REQUIRE(condition, error) do { if (!(condition)) return (error); } while (0)

typedef struct { u64 words[4]; } Address;
typedef struct { const void *start; u64 length; } Slice;

/* One account as the loader lays it out in the program's input. */
typedef struct {
    u8 duplicate_of, signer, writable, executable;
    u32 padding;
    Address address, owner;
    u64 lamports, length;
    u8 data[];
} Account;

enum { MAX_ACCOUNTS = 12, NOT_A_DUPLICATE = 0xff, GROWTH_ROOM = 10240 };

typedef struct {
    Account *accounts[MAX_ACCOUNTS];
    u64 account_count;
    const u8 *data;
    u64 data_length;
    const Address *program;
} Call;

typedef struct { const Address *address; u8 writable, signer; } CallMeta;
typedef struct {
    const Address *program;
    const CallMeta *metas;
    u64 meta_count;
    const void *data;
    u64 data_length;
} InnerCall;
typedef struct {
    const Address *address;
    u64 *lamports;
    u64 length;
    u8 *data;
    const Address *owner;
    u64 rent_epoch;
    u8 signer, writable, executable;
} AccountInfo;

extern u64 sol_get_clock_sysvar(void *clock);
extern u64 sol_get_rent_sysvar(void *rent);
extern u64 sol_invoke_signed_c(const InnerCall *, const AccountInfo *, u64, const Slice *, u64);
extern u64 sol_secp256k1_recover(const void *hash, u64 id, const void *signature, void *key);
extern void sol_memcmp_(const void *a, const void *b, u64 length, int *order);
extern void sol_memcpy_(void *to, const void *from, u64 length);
extern void sol_memmove_(void *to, const void *from, u64 length);
extern void sol_memset_(void *to, u64 byte, u64 length);
extern u64 sol_sha256(const Slice *parts, u64 count, void *digest);
extern u64 sol_try_find_program_address(const Slice *, u64, const Address *, Address *, u8 *bump);

static const Address SYSTEM_PROGRAM = {{0}};

INLINE u64 align8(u64 n) { return (n + 7) & ~7ull; }
INLINE u64 min(u64 a, u64 b) { return a < b ? a : b; }

INLINE int same(const Address *a, const Address *b) {
    for (int i = 0; i < 4; i++)
        if (a->words[i] != b->words[i]) return 0;
    return 1;
}

INLINE void copy_address(Address *to, const Address *from) {
    for (int i = 0; i < 4; i++) to->words[i] = from->words[i];
}

INLINE int compare(const void *a, const void *b, u64 length) {
    int order;
    sol_memcmp_(a, b, length, &order);
    return order;
}

INLINE int is_derived(
    const Account *account, const Slice *seeds, u64 count, const Address *program, u8 *bump
) {
    Address expected;
    sol_try_find_program_address(seeds, count, program, &expected, bump);
    return same(&account->address, &expected);
}

/* Instruction arguments follow a one-byte tag, so they are never aligned. */
INLINE u64 little_endian(const u8 *bytes, int width) {
    u64 value = 0;
    for (int i = 0; i < width; i++) value |= (u64)bytes[i] << (8 * i);
    return value;
}

/* False when there are more accounts than any instruction takes. */
static int read_call(u8 *input, Call *call) {
    call->account_count = *(u64 *)input;
    if (call->account_count > MAX_ACCOUNTS) return 0;
    input += 8;
    for (u64 i = 0; i < call->account_count; i++) {
        Account *account = (Account *)input;
        if (account->duplicate_of == NOT_A_DUPLICATE) {
            input = account->data + align8(account->length + GROWTH_ROOM);
        } else {
            account = call->accounts[account->duplicate_of];
        }
        input += 8;
        call->accounts[i] = account;
    }
    call->data_length = *(u64 *)input;
    call->data = input + 8;
    call->program = (const Address *)(call->data + call->data_length);
    return 1;
}

static u64 current_slot(void) {
    u64 clock[5];
    sol_get_clock_sysvar(clock);
    return clock[0];
}

static u64 rent_lamports(u64 data_length) {
    /* The exemption threshold is a float, which sBPF lacks; clusters set it to 1.0 or 2.0. */
    const u64 FLOAT_TWO = 0x4000000000000000ull;
    u64 rent[3];
    sol_get_rent_sysvar(rent);
    return (128 + data_length) * rent[0] * (rent[1] == FLOAT_TWO ? 2 : 1);
}

static void describe(AccountInfo *info, Account *account) {
    info->address = &account->address;
    info->lamports = &account->lamports;
    info->length = account->length;
    info->data = account->data;
    info->owner = &account->owner;
    info->rent_epoch = 0;
    info->signer = account->signer;
    info->writable = account->writable;
    info->executable = account->executable;
}

static u64 system_transfer(Account *from, Account *to, Account *system, u64 lamports) {
    u32 data[3] = {2, (u32)lamports, (u32)(lamports >> 32)};
    CallMeta metas[2] = {{&from->address, 1, 1}, {&to->address, 1, 0}};
    InnerCall transfer = {&system->address, metas, 2, data, sizeof data};
    AccountInfo infos[3];
    describe(&infos[0], from);
    describe(&infos[1], to);
    describe(&infos[2], system);
    return sol_invoke_signed_c(&transfer, infos, 3, 0, 0);
}

/* Makes the account at a derived address, paid for by the first of the call's accounts. `signer`
 * holds the seeds and the bump. Not CreateAccount, which a gift to the address would block. */
static u64 create_derived(
    const Call *call, Account *account, Account *system, const Slice *signer, u64 length
) {
    u64 rent = rent_lamports(length);
    if (account->lamports < rent)
        TRY(system_transfer(call->accounts[0], account, system, rent - account->lamports));
    u32 allocate[3] = {8, length, 0}, assign[9];
    assign[0] = 1;
    sol_memcpy_(assign + 1, call->program, 32);
    CallMeta meta = {&account->address, 1, 1};
    InnerCall inner = {&system->address, &meta, 1, allocate, sizeof allocate};
    AccountInfo infos[2];
    describe(&infos[0], account);
    describe(&infos[1], system);
    TRY(sol_invoke_signed_c(&inner, infos, 2, signer, 1));
    inner.data = assign;
    inner.data_length = sizeof assign;
    return sol_invoke_signed_c(&inner, infos, 2, signer, 1);
}
