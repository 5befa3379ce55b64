/* Loads programs in assembly on one engine at a time, and runs them. */
#include "fixture.h"

static const SpCompileOptions *engine;
static SpProgram *program;
static SpInstance *instance;
static uint64_t result;

static inline SpSource assembly(const char *text)
{
    return (SpSource){ .bytes = text, .len = strlen(text), .format = SP_FORMAT_ASSEMBLY };
}

static inline SpSource with_helpers(const char *text, const SpHelper *helpers, size_t count)
{
    SpSource source = assembly(text);

    source.helpers = helpers;
    source.helper_count = count;
    return source;
}

static inline void describe(SpSource *source, const SpContextLayout *layout)
{
    static const char *entry = "entry";

    source->entries = &entry;
    source->entry_count = 1;
    source->contexts = layout;
}

static inline void stop(void)
{
    sp_instance_free(instance);
    sp_program_free(program);
    instance = NULL;
    program = NULL;
}

static inline void start(SpSource source, const SpLimits *limits)
{
    stop();
    if (load(&source, engine, &program) || sp_instance_new(program, limits, NULL, &instance, &error)) {
        puts(error.message);
        exit(1);
    }
}

static inline SpStatus run(void *memory, size_t len)
{
    return sp_run(instance, 0, memory, len, &result, &error);
}

static inline bool is_refused(SpSource source, const char *why)
{
    SpProgram *none;

    return sp_load(&allocator, &source, &none, &error) && !none && strstr(error.message, why);
}

static inline bool is_text(SpText text, const char *expected)
{
    return text.len == strlen(expected) && !memcmp(text.start, expected, text.len);
}

static const SpCompileOptions *const engines[] = { NULL, &(SpCompileOptions){ .fast = true }, &(SpCompileOptions){ 0 } };
