#include "kernels/packing/bsr/regroup.h"

#include "kernels/packing/bsr/form.h"

static void list_steps(struct band *band, struct shaping shaping, struct packed_weight *packed,
                       struct weight_tables *tables) {
    struct group *group = tables->groups;
    int32_t listed = 0;
    while (band_next(band)) {
        for (int top = 0; top < BAND_ROWS && band->top + top < packed->rows;
             top += shaping.form.group_rows, group++) {
            struct stepper stepper = {band, shaping, top};
            *group = (struct group){(int32_t)(band->top + top) / shaping.form.group_rows, listed};
            for (struct step step; stepper_next(&stepper, &step); listed++)
                tables_add_step(tables, group, step, packed);
        }
    }
}

static bool regroup(struct band *band, struct packed_weight *packed, struct weight_tables *tables,
                    struct error *error) {
    struct survey survey = form_survey(band);
    packed->given = survey.given;
    packed->form = survey.best.shaping.form;
    packed->steps = survey.best.steps;
    packed->twins = survey.twins;
    if (packed->form.dense)
        return true;
    if (!tables_create(packed, tables, error))
        return false;
    list_steps(band, survey.best.shaping, packed, tables);
    return true;
}

bool bsr_regroup(const struct bsr_pattern *pattern, struct packed_weight *packed,
                 struct weight_tables *tables, struct error *error) {
    struct band band;
    bool ok = band_create(pattern, &band, error) && regroup(&band, packed, tables, error);
    band_free(&band);
    return ok;
}
