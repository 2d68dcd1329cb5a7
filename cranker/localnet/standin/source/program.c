/* The stand-in for the curta program. docs/development/standin.md lists our own choices. */
#include "config.h"
#include "models.h"
#include "runs.h"

u64 entrypoint(u8 *input) {
    Call call;
    REQUIRE(read_call(input, &call), INVALID_ACCOUNT);
    REQUIRE(call.data_length, INVALID_INSTRUCTION);
    if (call.data_length >= 8 && *(const u64 *)call.data == EVENT_TAG) return accept_event(&call);
    switch (call.data[0]) {
    case INIT_CONFIG: return init_config(&call);
    case SET_CONFIG: return set_config(&call);
    case CREATE_MODEL: return create_model(&call);
    case WRITE_WEIGHTS: return write_weights(&call);
    case SEAL_MODEL: return seal_model(&call);
    case SET_ROYALTY: return set_royalty(&call);
    case CLAIM_ROYALTIES: return claim_royalties(&call);
    case OPEN_RUN: return open_run(&call);
    case TURN: return turn(&call);
    case FUND: return fund(&call);
    case CANCEL: return cancel(&call);
    case SETTLE: return settle(&call);
    case CLOSE_RUN: return close_run(&call);
    default: return INVALID_INSTRUCTION;
    }
}
