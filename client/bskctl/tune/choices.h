/* Reads and sets the kernels that a weight handle uses. */
#pragma once

#include "base/error.h"

#include <bsk/bsk.h>

enum { MOST_CHOICES = 16, CHOICE_BYTES = 32 };

struct choices {
    size_t candidate_count, class_count;
    char candidates[MOST_CHOICES][CHOICE_BYTES];
    int64_t tokens[MOST_CHOICES];            /* the most of each class of jobs */
    char chosen[MOST_CHOICES][CHOICE_BYTES]; /* for each class; "" is the default */
};

bool choices_get(bsk_client *client, bsk_weight weight, struct choices *choices,
                 struct error *error);
bool choices_set(bsk_client *client, bsk_weight weight, const struct choices *choices,
                 bool for_later_handles, struct error *error);

/* Has this handle use one candidate wherever it can. BSK_NOT_FOUND if the weight has none such. */
bool choices_force(bsk_client *client, bsk_weight weight, const char *candidate,
                   struct error *error);
