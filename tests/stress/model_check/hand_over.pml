/*
 * The hand-over between the ring and nng: no record is lost, taken twice or taken out of order.
 * Each inline follows the function of its name in client/connection.c, shared/protocol/ring.c,
 * broker/core/admission.c, broker/engine/polling.c or broker/transport/nng_lane.c.
 */

/* Safeguards. The check must fail without any one of them. */
#define WITH_CLIENT_LOCK 1
#define WITH_CLIENT_FENCE 2
#define WITH_SECOND_READ_OF_FLAG 3
#define WITH_RECORD_BEFORE_HEAD 4
#define WITH_COPY_BEFORE_TAIL 5
#define WITH_BROKER_FENCE 6
#define WITH_LAST_LOOK_AT_RING 7
#define WITH_RING_READ_BEFORE_NNG_RECORD 8
#define WITH_RING_READ_AFTER_NNG_RECORD 9
#define WITH_EARLY_RECORD_WAITING 10
#define WITH_DUPLICATE_IGNORED 11
#define WITH_RECEIVE_ARMED_AFTER_ADMISSION 12

#ifdef THOROUGH
#define RECORDS 5
#else
#define RECORDS 4
#endif
#define CAPACITY 2

#define POLLING 0
#define HEAD 1
#define TAIL 2
#define SLOT(position) (3 + (position) % CAPACITY)
#define WORDS (3 + CAPACITY)
#include "memory.pml"

chan nng = [RECORDS] of { byte };

/* The client. Records count from 1, so that an unwritten slot shows. */

bool client_lock;
byte numbered, head;

inline ring_push(number)
{
    if
    :: KEEPS(WITH_RECORD_BEFORE_HEAD) ->
        store(client_stores, SLOT(head), number);
        store(client_stores, HEAD, head + 1)
    :: else ->
        store(client_stores, HEAD, head + 1);
        store(client_stores, SLOT(head), number)
    fi;
    head++
}

inline connection_send(number)
{
    if
    :: memory[POLLING] && head - memory[TAIL] < CAPACITY ->
        ring_push(number);
        !KEEPS(WITH_CLIENT_FENCE) || fence(client_stores);
        if
        :: KEEPS(WITH_SECOND_READ_OF_FLAG) && !memory[POLLING] -> nng ! number
        :: else
        fi
    :: nng ! number /* The flag is down, the ring is full, or the record is too large for it. */
    fi
}

proctype client_thread()
{
    byte number;
end:
    do
    :: atomic {
            numbered < RECORDS && !client_lock ->
            client_lock = KEEPS(WITH_CLIENT_LOCK);
            numbered++;
            number = numbered
        };
        connection_send(number);
        atomic { number = 0; unlock(client_lock) }
    od
}

/* The broker. All of it, `found` and `known_head` included, is under the engine's lock. */

bool engine_lock, is_polled, is_armed = true, polls_for_ever;
byte admitted, running, tail, read_to, known_head, found;

inline admit(number)
{
    if
    :: number == admitted + 1 || (number <= admitted && !KEEPS(WITH_DUPLICATE_IGNORED)) ->
        assert(number == admitted + 1);
        admitted++;
        running++
    :: else
    fi
}

inline read_ring()
{
    known_head = memory[HEAD];
    do
    :: tail == known_head -> break
    :: else ->
        if
        :: !KEEPS(WITH_COPY_BEFORE_TAIL) -> store(broker_stores, TAIL, tail + 1)
        :: else
        fi;
        found = memory[SLOT(tail)];
        if
        :: found > admitted + 1 && KEEPS(WITH_EARLY_RECORD_WAITING) -> break
        :: else -> d_step { admit(found); tail++ }; store(broker_stores, TAIL, tail)
        fi
    od;
    atomic { known_head = 0; found = 0 }
}

inline admission_read_ring()
{
    read_ring();
    read_to = tail
}

/* Whether polling pays depends on the time, so both choices are tried. */
inline note_activity()
{
    if
    :: atomic { !is_polled -> is_polled = true; read_to = tail; store(broker_stores, POLLING, 1) }
    :: skip
    fi
}

inline stop_polling()
{
    atomic { is_polled = false; store(broker_stores, POLLING, 0) };
    !KEEPS(WITH_BROKER_FENCE) || fence(broker_stores);
    if
    :: KEEPS(WITH_LAST_LOOK_AT_RING) -> admission_read_ring()
    :: else
    fi
}

inline admission_receive(number)
{
    if
    :: KEEPS(WITH_RING_READ_BEFORE_NNG_RECORD) -> read_ring()
    :: else
    fi;
    d_step { assert(number <= admitted + 1); admit(number) }; /* One that is ahead would disconnect the client. */
    if
    :: KEEPS(WITH_RING_READ_AFTER_NNG_RECORD) -> read_ring()
    :: else
    fi;
    note_activity()
}

proctype nng_thread()
{
    byte number;
end:
    do
    :: atomic { is_armed && nempty(nng) -> nng ? number; is_armed = !KEEPS(WITH_RECEIVE_ARMED_AFTER_ADMISSION) };
        lock(engine_lock);
        admission_receive(number);
        atomic { number = 0; is_armed = true; unlock(engine_lock) }
    od
}

/* Any worker, or the control thread's tick: the lock lets only one in. */
proctype worker()
{
end:
    do
    :: atomic { !engine_lock && is_polled && memory[HEAD] != read_to -> engine_lock = true };
        admission_read_ring();
        unlock(engine_lock)
    :: atomic { !engine_lock && is_polled && !polls_for_ever -> engine_lock = true };
        stop_polling();
        unlock(engine_lock)
    :: atomic { !engine_lock && running > 0 -> running--; note_activity() } /* A batch ends. */
    od
}

init
{
    atomic {
        start_memory();
        if
        :: polls_for_ever = true
        :: skip
        fi;
        run client_thread();
        run client_thread();
        run nng_thread();
        run nng_thread();
        run worker()
    };
    timeout -> assert(admitted == RECORDS)
}
