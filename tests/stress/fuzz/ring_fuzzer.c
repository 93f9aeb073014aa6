/* What a client can put in its ring and in its shared-memory header, honestly or not, between records over
 * nng. */
#include "tests/stress/fuzz/session.h"

enum { PUSH = SESSION_ACTION_COUNT, PUSH_UNSEEN, OVERWRITE_RING, OVERWRITE_WORDS };

static struct ring_producer producer;

static void push_unseen(struct wire_reader *step)
{
    static char record[WIRE_MAX_RECORD];
    producer.ring = &fuzzed->shm->submissions;
    ring_push(&producer, record, session_number(step, fuzzed->intake.next_record, record));
}

static void push(struct wire_reader *step)
{
    push_unseen(step);
    session_look_at_rings();
}

static void overwrite_ring(struct wire_reader *step)
{
    uint8_t offset;
    wire_get(step, &offset, sizeof offset);
    for (size_t i = 0; i < step->left; i++)
        fuzzed->shm->submissions.bytes[(fuzzed->intake.ring.tail + offset + i) % RING_CAPACITY] =
            step->next[i];
    session_look_at_rings();
}

static void overwrite_words(struct wire_reader *step)
{
    struct wire_shm_header *shm = fuzzed->shm;
    uint64_t words[2];
    wire_get(step, words, sizeof words);
    shm->submissions.head = fuzzed->intake.ring.tail + words[0];
    shm->submissions.tail = shm->completions[0] = words[1];
    shm->polling = shm->socket_waiting = shm->contended = (uint32_t)words[1];
    session_look_at_rings();
}

/* No input is long enough to get to where the ring wraps, or where its positions do. */
static void start_near_the_end(struct wire_reader *step)
{
    uint8_t lines;
    wire_get(step, &lines, sizeof lines);
    if (fuzzed->intake.polled)
        return;
    struct ring *ring = &fuzzed->shm->submissions;
    uint64_t position = -(uint64_t)lines * CACHE_LINE;
    ring->head = ring->tail = fuzzed->intake.ring.tail = producer.head = producer.known_tail = position;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    session_load();
    session_save_seeds(PUSH);
    session_save_seeds(PUSH_UNSEEN);
    wire_put(seed_step(OVERWRITE_RING), (char[25]){0, 16, [9] = WIRE_RELEASE}, 25);
    wire_put(seed_step(OVERWRITE_WORDS), (uint64_t[]){CACHE_LINE, 1}, 2 * sizeof(uint64_t));
    seed_save();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static step_action *const actions[] = {
        SESSION_ACTIONS, push, push_unseen, overwrite_ring, overwrite_words, start_near_the_end};
    producer = (struct ring_producer){.ring = NULL};
    session_play(data, size, actions, COUNT_OF(actions));
    return 0;
}
