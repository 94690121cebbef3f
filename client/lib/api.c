#include "client/lib/api.h"

struct error *api_error(void) {
    static _Thread_local struct error error;
    return &error;
}

const char *bsk_last_error(void) {
    return api_error()->text;
}

const char *bsk_status_text(bsk_status status) {
#define TEXT(name, value, text)                                                                    \
    case name: return text;
    switch (status) { BSK_STATUS_LIST(TEXT) }
#undef TEXT
    return "unknown status";
}
