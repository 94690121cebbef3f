/* The configuration file, as people really write it. */
#include "daemon/config.h"
#include "tests/support/check.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static struct config config;

static bool load_bytes(const char *bytes, size_t count, struct error *error) {
    char path[32];
    int fd = memfd_create("config", 0);
    assert_int_equal(write(fd, bytes, count), count);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    bool ok = config_load(path, &config, error);
    close(fd);
    return ok;
}

static bool load(const char *text, struct error *error) {
    return load_bytes(text, strlen(text), error);
}

/* The text before, a run of one character, and the text after. */
static bool load_with_run(const char *before, char c, int count, const char *after,
                          struct error *error) {
    char text[1024];
    int length = snprintf(text, sizeof text, "%s%*s%s", before, count, "", after);
    assert_in_range(length, 0, sizeof text - 1);
    memset(text + strlen(before), c, (size_t)count);
    return load(text, error);
}

TEST(untidy_files_mean_the_same) {
    const char *const files[] = {
        "[daemon]\nsocket_mode = 0600\n[quota]\nbuffers = 7\nhost_memory = 2G\n",
        "\xEF\xBB\xBF[Daemon]\r\nSocket_Mode=600\r\n\r\n[QUOTA]\r\nbuffers=7 #\r\nhost_memory=2g",
        "# no\n[quota]\n\tbuffers\t=\t7 ; few\n  host_memory: 2048M\n[daemon]\n socket_mode=600 \n",
        "# CR\r[daemon]\rsocket_mode = 600\r\r[quota]\rbuffers = 7\rhost_memory = 2G\r",
        "\xEF\xBB\xBF# a\n[daemon]# b\rsocket_mode=600\r\n[quota] ; c\nbuffers=7\n host_memory=2G",
    };
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        assert_works(load(files[i], &error));
        assert_int_equal(config.socket_mode, 0600);
        assert_int_equal(config.rights[QUOTA_BUFFERS], 7);
        assert_int_equal(config.rights[QUOTA_HOST_MEMORY], 2UL << 30);
        assert_int_equal(config.spin_us, 1000);
    }
}

TEST(a_wrong_line_is_named) {
    assert_fails(load("[quota]\n\nbufers = 1\n", &error), BSK_INVALID,
                 "line 3: [quota] has no setting \"bufers\"");
    assert_fails(load("buffers = 1\n", &error), BSK_INVALID,
                 "line 1: \"buffers\" is in section []");
    assert_fails(load("[quota]\nbuffers = -1\n", &error), BSK_INVALID,
                 "line 2: \"-1\" is not a whole number");
    assert_fails(load("[quota]\nbuffers = 1,000\n", &error), BSK_INVALID, "not a whole number");
    assert_fails(load("[quota]\nbuffers =\n", &error), BSK_INVALID, "not a whole number");
    assert_fails(load("[quota]\nbuffers = 99999999T\n", &error), BSK_INVALID, "over the limit");
    assert_fails(load("[daemon]\nsocket_mode = 0668\n", &error), BSK_INVALID, "octal");
    assert_fails(load("[daemon]\nspin\n", &error), BSK_INVALID, "line 2: expected");
    assert_fails(load("[daemon]\nspin\nspin_us = x\n", &error), BSK_INVALID, "line 2: expected");
    assert_fails(load("[daemon]\nspin_us = x\nspin\nslice = 1\n", &error), BSK_INVALID,
                 "line 2: \"x\" is not");
    assert_fails(load("[quota]\nplans =\u00A07\n", &error), BSK_INVALID, "no-break space");
    assert_fails(load("#\r[quota]\r\n\rbuffers = 7#\r", &error), BSK_INVALID,
                 "line 4: \"7#\" is not");
}

TEST(comments_and_blanks_may_be_of_any_length) {
    for (int count = 150; count < 450; count++) {
        assert_works(load_with_run("[quota]\n#", 'x', count, " plans = 1\nbuffers = 7", &error));
        assert_int_equal(config.rights[QUOTA_BUFFERS], 7);
        assert_int_equal(config.rights[QUOTA_PLANS], 1 << 17);
        assert_works(load_with_run("[quota]\n#", ' ', count, "plans = 1\n", &error));
        assert_int_equal(config.rights[QUOTA_PLANS], 1 << 17);
        assert_works(load_with_run("[quota]\nbuffers = 8 ;", 'x', count, "\n", &error));
        assert_int_equal(config.rights[QUOTA_BUFFERS], 8);
        assert_works(load_with_run("[quota]\nbuffers =", ' ', count, "9\n", &error));
        assert_int_equal(config.rights[QUOTA_BUFFERS], 9);
        assert_fails(load_with_run("\xEF\xBB\xBF#", 'x', count, "\n[quota]\nspin\n", &error),
                     BSK_INVALID, "line 3: expected");
    }
    assert_fails(load_with_run("[quota]\nbuffers = ", '0', 300, "7\n", &error), BSK_INVALID,
                 "line 2: it is over 198 bytes long");
}

TEST(what_is_not_a_text_file_is_refused) {
    static const char utf16[] = "#\0\n\0[\0q\0u\0o\0t\0a\0]\0";
    static const char padded[] = "[quota]\nbuffers = 7\n\0\0";
    assert_fails(load_bytes(utf16, sizeof utf16, &error), BSK_INVALID, "line 2: it holds a NUL");
    assert_fails(config_load("/", &config, &error), BSK_SYSTEM, "cannot read /: Is a directory");
    assert_works(load_bytes(padded, sizeof padded, &error));
    assert_int_equal(config.rights[QUOTA_BUFFERS], 7);
}

TEST(a_users_section_overrides_the_quotas) {
    uint64_t rights[RIGHT_COUNT];
    assert_works(load("[user 4242]\nplans = 9\nadministrator = Yes\n"
                      "[quota]\nplans = 5\nbuffers = 6\nmax_priority = normal\n"
                      "[user root]\nmax_priority = high\n",
                      &error));
    config_rights(&config, 4242, rights);
    assert_int_equal(rights[QUOTA_PLANS], 9);
    assert_int_equal(rights[QUOTA_BUFFERS], 6);
    assert_true(rights[RIGHT_ADMINISTRATOR]);
    config_rights(&config, 4243, rights);
    assert_int_equal(rights[QUOTA_PLANS], 5);
    assert_int_equal(rights[RIGHT_PRIORITY], BSK_PRIORITY_NORMAL);
    assert_false(rights[RIGHT_ADMINISTRATOR]);
    config_rights(&config, 0, rights);
    assert_int_equal(rights[RIGHT_PRIORITY], BSK_PRIORITY_HIGH);

    assert_fails(load("[user nobody-at-all]\nplans = 1\n", &error), BSK_INVALID,
                 "line 2: there is no user \"nobody-at-all\"");
    assert_fails(load("[quota]\nadministrator = yes\n", &error), BSK_INVALID, "no setting");
    assert_fails(load("[quota]\nmax_priority = 3\n", &error), BSK_INVALID, "low, normal or high");
}

static bool may_map(uid_t uid) {
    uint64_t rights[RIGHT_COUNT];
    config_rights(&config, uid, rights);
    return rights[RIGHT_DIRECT];
}

TEST(direct_mode_is_allowed_unless_it_is_forbidden) {
    assert_works(load("[user 4242]\ndirect = no\n", &error));
    assert_false(may_map(4242));
    assert_true(may_map(4243));
    assert_works(load("[quota]\ndirect = No\n[user 4242]\ndirect = yes\n", &error));
    assert_true(may_map(4242));
    assert_false(may_map(4243));
    assert_fails(load("[quota]\ndirect = never\n", &error), BSK_INVALID, "yes or no");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(untidy_files_mean_the_same),
        cmocka_unit_test(comments_and_blanks_may_be_of_any_length),
        cmocka_unit_test(what_is_not_a_text_file_is_refused),
        cmocka_unit_test(a_users_section_overrides_the_quotas),
        cmocka_unit_test(direct_mode_is_allowed_unless_it_is_forbidden),
        cmocka_unit_test(a_wrong_line_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
