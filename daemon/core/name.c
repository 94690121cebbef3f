#include "daemon/core/name.h"

#include <locale.h>
#include <stdlib.h>
#include <wchar.h>
#include <wctype.h>

static bool is_printable(const char *text) {
    static locale_t utf8;
    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    wchar_t characters[PROTOCOL_MAX_NAME + 1];
    locale_t previous = uselocale(utf8);
    size_t count = mbstowcs(characters, text, PROTOCOL_MAX_NAME + 1);
    bool printable = count != (size_t)-1;
    for (size_t i = 0; printable && i < count; i++)
        printable = iswprint((wint_t)characters[i]);
    uselocale(previous);
    return printable;
}

bool name_copy(ProtobufCBinaryData bytes, char **name, struct error *error) {
    if (bytes.len == 0 || bytes.len > PROTOCOL_MAX_NAME)
        return fail(error, BSK_INVALID, "a name has 1 to %d bytes, not %zu", PROTOCOL_MAX_NAME,
                    bytes.len);
    char *copy = strndup((const char *)bytes.data, bytes.len);
    if (!copy)
        return fail_no_memory(error);
    if (strlen(copy) != bytes.len || !is_printable(copy)) {
        free(copy);
        return fail(error, BSK_INVALID, "a name must be UTF-8 text with no control characters");
    }
    *name = copy;
    return true;
}

bool name_join(const char *model, ProtobufCBinaryData layer, char **name, struct error *error) {
    uint8_t joined[PROTOCOL_MAX_NAME];
    size_t prefix = strlen(model);
    if (!layer.len)
        return name_copy(protocol_bytes(model), name, error);
    if (prefix + 1 + layer.len > sizeof joined)
        return fail(
            error, BSK_INVALID,
            "a name has 1 to %d bytes, not %zu: %zu for the model, a slash, and %zu for the layer",
            PROTOCOL_MAX_NAME, prefix + 1 + layer.len, prefix, layer.len);
    *(uint8_t *)mempcpy(joined, model, prefix) = '/';
    memcpy(joined + prefix + 1, layer.data, layer.len);
    return name_copy((ProtobufCBinaryData){prefix + 1 + layer.len, joined}, name, error);
}
