/* What libinfermux brings into a program, and what it leaves out. */
#include <link.h>

#include "tests/fixtures/support/scratch.h"
#include "tests/fixtures/support/system.h"

/* The library's file is read directly, since a GPU machine may have no binutils. */
static char image[16 * MIB] __attribute__((aligned(16)));

struct table {
    const void *entries;
    size_t count;
    const char *strings;
};

static struct table read_table(uint32_t type)
{
    FILE *file = fopen("lib/libinfermux.so.0", "re");
    require(file && fread(image, 1, sizeof image, file) > 0 && feof(file) && fclose(file) == 0);
    const ElfW(Ehdr) *header = (const void *)image;
    const ElfW(Shdr) *sections = (const void *)(image + header->e_shoff), *found = sections;
    while (found->sh_type != type)
        require(++found < sections + header->e_shnum);
    return (struct table){image + found->sh_offset, found->sh_size / found->sh_entsize,
                          image + sections[found->sh_link].sh_offset};
}

START_TEST(it_needs_only_libc)
{
    struct table table = read_table(SHT_DYNAMIC);
    const ElfW(Dyn) *entries = table.entries;
    int libc = 0;
    for (size_t i = 0; i < table.count; i++) {
        const char *name = entries[i].d_tag == DT_NEEDED ? table.strings + entries[i].d_un.d_val : NULL;
        ck_assert_msg(!name || strcmp(name, "libc.so.6") == 0 || strstr(name, "ld-linux"), "it needs %s",
                      name);
        libc += name != NULL;
    }
    ck_assert_int_gt(libc, 0);
}
END_TEST

START_TEST(it_exports_only_versioned_imux_symbols)
{
    struct table table = read_table(SHT_DYNSYM);
    const ElfW(Sym) *symbols = table.entries;
    int exported = 0;
    for (size_t i = 0; i < table.count; i++) {
        const char *name = table.strings + symbols[i].st_name;
        /* An absolute symbol is the name of a version. */
        if (symbols[i].st_shndx == SHN_UNDEF || symbols[i].st_shndx == SHN_ABS)
            continue;
        ck_assert_msg(strncmp(name, "imux_", 5) == 0, "it exports %s", name);
        const ElfW(Versym) *versions = read_table(SHT_GNU_versym).entries;
        ck_assert_msg(versions[i] > VER_NDX_GLOBAL, "%s has no version", name);
        exported++;
    }
    ck_assert_int_ge(exported, 19);
}
END_TEST

START_TEST(it_starts_no_thread_and_loads_no_other_library)
{
    int threads = process_threads(getpid()), libraries = process_mappings(getpid(), ".so");
    imux_client *client = serve_scripted("");
    imux_error error;
    assert_ok(imux_descriptor(client, &(int){0}, &error));
    submit(client, SCRIPTED(.value = 1, .delay_us = 5000));
    assert_scripted_answers(client);
    expect_value(next_result(client), 1);
    ck_assert_int_eq(process_threads(getpid()), threads);
    ck_assert_int_eq(process_mappings(getpid(), ".so"), libraries);
    imux_close(client);
}
END_TEST

START_TEST(the_static_library_and_the_installed_header_suffice)
{
    broker_start(LIST("models/affine.onnx"));
    const char *output;
    ck_assert_int_eq(process_run(LIST(build_path("tests/static_client")), &output), 0);
    ck_assert_str_eq(output, "y ends with 9\n");
}
END_TEST

START_TEST(names_are_given_for_any_number_and_null_is_accepted_where_promised)
{
    ck_assert_str_eq(imux_status_name(IMUX_INVALID_ARGUMENT), "invalid_argument");
    ck_assert_str_eq(imux_dtype_name(IMUX_FLOAT32), "float32");
    for (int number = -1; number <= 1000; number += 1001) {
        ck_assert_str_eq(imux_status_name((imux_status)number), "unknown");
        ck_assert_str_eq(imux_dtype_name((imux_dtype)number), "unknown");
    }
    imux_close(NULL);
    imux_retain(NULL);
    imux_release(NULL);
    imux_result_release(NULL);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = system_suite("library", &tests);
    add_test_unless(tests, it_needs_only_libc, needs_no_sanitizer());
    tcase_add_test(tests, it_exports_only_versioned_imux_symbols);
    tcase_add_test(tests, it_starts_no_thread_and_loads_no_other_library);
    tcase_add_test(tests, the_static_library_and_the_installed_header_suffice);
    tcase_add_test(tests, names_are_given_for_any_number_and_null_is_accepted_where_promised);
    return suite;
}
