/* The layout that built plugins rely on. Add a line for each member that a release adds, and never change
 * one. */
#include "shared/abi/infermux_backend.h"
#include "shared/util/util.h"
#include "tests/fixtures/support/test.h"

#define MEMBER(type, member, released)                                                                       \
    {                                                                                                        \
#type "." #member, offsetof(type, member), released                                                  \
    }

/* For the structs that cannot grow, because they lie in arrays or a plugin allocates them. */
#define SIZE(type, released)                                                                                 \
    {                                                                                                        \
        "the size of " #type, sizeof(type), released                                                         \
    }

static const struct {
    const char *name;
    size_t now, released;
} facts[] = {
    MEMBER(imux_error, status, 0),
    MEMBER(imux_error, fatal, 4),
    MEMBER(imux_error, message, 8),
    MEMBER(imux_tensor, name, 0),
    MEMBER(imux_tensor, dtype, 8),
    MEMBER(imux_tensor, memory, 12),
    MEMBER(imux_tensor, data, 16),
    MEMBER(imux_tensor, size, 24),
    MEMBER(imux_tensor, buffer, 32),
    MEMBER(imux_tensor, rank, 40),
    MEMBER(imux_tensor, shape, 48),
    MEMBER(imux_tensor_spec, name, 0),
    MEMBER(imux_tensor_spec, dtype, 8),
    MEMBER(imux_tensor_spec, rank, 12),
    MEMBER(imux_tensor_spec, optional, 16),
    MEMBER(imux_tensor_spec, shape, 24),
    MEMBER(imux_tensor_spec, symbols, 152),
    MEMBER(imux_signature, inputs, 0),
    MEMBER(imux_signature, input_count, 8),
    MEMBER(imux_signature, outputs, 16),
    MEMBER(imux_signature, output_count, 24),
    MEMBER(imux_signature, memory, 32),
    MEMBER(imux_option, key, 0),
    MEMBER(imux_option, value, 8),
    MEMBER(imux_model_config, struct_size, 0),
    MEMBER(imux_model_config, name, 8),
    MEMBER(imux_model_config, path, 16),
    MEMBER(imux_model_config, options, 24),
    MEMBER(imux_model_config, option_count, 32),
    MEMBER(imux_model_config, cuda_function, 40),
    MEMBER(imux_model_config, cpu_instances, 48),
    MEMBER(imux_memory_declaration, label, 0),
    MEMBER(imux_memory_declaration, size, 8),
    MEMBER(imux_memory_declaration, memory, 16),
    MEMBER(imux_memory_declaration, per_instance, 20),
    MEMBER(imux_instance_config, struct_size, 0),
    MEMBER(imux_instance_config, index, 8),
    MEMBER(imux_instance_config, memory, 16),
    MEMBER(imux_instance_config, stream, 24),
    MEMBER(imux_instance_config, count, 32),
    MEMBER(imux_batch, struct_size, 0),
    MEMBER(imux_batch, inputs, 8),
    MEMBER(imux_batch, wanted, 16),
    MEMBER(imux_batch, wanted_count, 24),
    MEMBER(imux_batch, stream, 32),
    MEMBER(imux_batch, allocate_output, 40),
    MEMBER(imux_batch, allocate_strings, 48),
    MEMBER(imux_batch, discard_outputs, 56),
    MEMBER(imux_batch, is_narrow, 64),
    MEMBER(imux_placement, provider, 0),
    MEMBER(imux_placement, why_cpu, 8),
    MEMBER(imux_placement, nodes, 16),
    MEMBER(imux_placement, cpu_nodes, 24),
    MEMBER(imux_placement, device_memory_limit, 32),
    MEMBER(imux_backend, struct_size, 0),
    MEMBER(imux_backend, name, 8),
    MEMBER(imux_backend, load, 16),
    MEMBER(imux_backend, describe, 24),
    MEMBER(imux_backend, declare, 32),
    MEMBER(imux_backend, create_instance, 40),
    MEMBER(imux_backend, destroy_instance, 48),
    MEMBER(imux_backend, run, 56),
    MEMBER(imux_backend, interrupt, 64),
    MEMBER(imux_backend, unload, 72),
    MEMBER(imux_backend, thread_count, 80),
    MEMBER(imux_backend, locate, 88),
    MEMBER(imux_backend, list_weights, 96),
    MEMBER(imux_backend, update_weights, 104),
    MEMBER(imux_backend, can_narrow, 112),
    MEMBER(imux_backend, max_batch, 120),
    SIZE(imux_error, 512),
    SIZE(imux_tensor, 176),
    SIZE(imux_tensor_spec, 280),
    SIZE(imux_option, 16),
    SIZE(imux_memory_declaration, 24),
};

START_TEST(every_member_is_where_it_was_released)
{
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        ck_assert_msg(facts[i].now == facts[i].released, "%s is %zu, and was %zu", facts[i].name,
                      facts[i].now, facts[i].released);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("plugin_abi");
    TCase *tests = tcase_create("plugin_abi");
    suite_add_tcase(suite, tests);
    tcase_add_test(tests, every_member_is_where_it_was_released);
    return suite;
}
