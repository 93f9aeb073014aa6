/*
 * The client's wake-up: nobody sleeps on after its completion has been written. Two threads wait in
 * imux_infer, one of which may time out, while an event loop collects the results of imux_submit.
 * Without THOROUGH, only two of the three run at once.
 * Each inline follows the function of its name in client/waiting.c, client/polling.c, client/requests.c or
 * broker/core/core_requests.c.
 */

/* Safeguards. The check must fail without any one of them. */
#define WITH_CLIENT_FENCE 1
#define WITH_BROKER_FENCE 2
#define WITH_LAST_LOOK_BEFORE_SLEEP 3
#define WITH_FLAG_CLEARED_BEFORE_WAKE_UP 4
#define WITH_FOLLOWERS_WOKEN 5
#define WITH_LEAD_PASSED_ON 6
#define WITH_SOCKET_LEFT_TO_LEADER 7
#define WITH_SOCKET_READ_BEFORE_ASKING 8
#define WITH_LAST_LOOK_FOR_DESCRIPTOR 9
#define WITH_DESCRIPTOR_UPDATED_AFTER_INFER 10
#define WITH_DESCRIPTOR_UPDATED_BY_LEADER 11

/* Request N below THREADS is thread N's. The others were submitted. */
#define THREADS 2
#define REQUESTS 4

#define SOCKET_WAITING 0
#define COMPLETED 1
#define WORDS 2
#include "memory.pml"

byte ring[REQUESTS]; /* the requests in the order of their completion */
byte socket;         /* unread wake-ups */

/* The broker */

byte finished, wakeups;
bool is_started[REQUESTS], is_finished[REQUESTS];

inline wake_if_sleeping()
{
    !KEEPS(WITH_BROKER_FENCE) || fence(broker_stores);
    if
    :: memory[SOCKET_WAITING] ->
        if
        :: KEEPS(WITH_FLAG_CLEARED_BEFORE_WAKE_UP) ->
            store(broker_stores, SOCKET_WAITING, 0);
            atomic { fence(broker_stores) -> wakeups++ } /* The wake-up is sent after the engine's unlock. */
        :: else -> wakeups++; store(broker_stores, SOCKET_WAITING, 0)
        fi
    :: else
    fi
}

inline core_finish(request)
{
    atomic {
        is_started[request] && !is_finished[request] ->
        is_finished[request] = true;
        ring[finished] = request;
        finished++;
        store(broker_stores, COMPLETED, finished)
    };
    wake_if_sleeping()
}

/* It may stop at any time, since a later completion must not be what rescues a sleeper. */
proctype core()
{
    do
    :: core_finish(0)
    :: core_finish(1)
    :: core_finish(2)
    :: core_finish(3)
    :: break
    od
}

proctype send_wakeups()
{
end:
    do
    :: d_step { wakeups > 0 -> wakeups--; socket++ }
    od
}

/* The client. Only the leader, or the lock's holder while there is none, stores, so one buffer serves. */

bool client_lock, has_leader, has_descriptor, event_is_set;
byte taken, ready, collected;
bool has_ended[THREADS], follows[THREADS], is_signalled[THREADS], has_returned[THREADS];
hidden byte i;

inline take()
{
    d_step {
        do
        :: taken == memory[COMPLETED] -> break
        :: else ->
            if
            :: ring[taken] < THREADS -> has_ended[ring[taken]] = true
            :: else -> ready++
            fi;
            ring[taken] = 0;
            taken++
        od;
        for (i : 0 .. THREADS - 1) {
            is_signalled[i] = is_signalled[i] || (follows[i] && has_ended[i] && KEEPS(WITH_FOLLOWERS_WOKEN))
        };
        skip
    }
}

inline read_wakeups_and_take(drains)
{
    socket = (drains || socket == 0 -> 0 : socket - 1);
    take()
}

inline polling_ask_for_wakeup()
{
    store(client_stores, SOCKET_WAITING, 1);
    !KEEPS(WITH_CLIENT_FENCE) || fence(client_stores)
}

#define show_ready() event_is_set = has_descriptor && ready > 0

inline waiting_update_descriptor()
{
    if
    :: has_descriptor && !has_leader && ready == 0 ->
        if
        :: KEEPS(WITH_SOCKET_READ_BEFORE_ASKING) -> read_wakeups_and_take(true); polling_ask_for_wakeup()
        :: else -> polling_ask_for_wakeup(); read_wakeups_and_take(true)
        fi;
        if
        :: KEEPS(WITH_LAST_LOOK_FOR_DESCRIPTOR) -> take()
        :: else
        fi
    :: else
    fi;
    show_ready()
}

inline waiting_poll()
{
    if
    :: has_leader && KEEPS(WITH_SOCKET_LEFT_TO_LEADER) -> take()
    :: else -> read_wakeups_and_take(true)
    fi;
    waiting_update_descriptor()
}

inline lead()
{
    atomic {
        if
        :: KEEPS(WITH_DESCRIPTOR_UPDATED_BY_LEADER) -> show_ready()
        :: else
        fi;
        expected = taken + 1;
        has_leader = true;
        unlock(client_lock)
    };
    if
    :: memory[COMPLETED] >= expected /* It came while spinning, or on the futex, which times out by itself. */
    :: has_slept = true ->
        polling_ask_for_wakeup();
        if
        :: memory[COMPLETED] >= expected && KEEPS(WITH_LAST_LOOK_BEFORE_SLEEP)
        :: else ->
end_leader: if
            :: socket > 0
            :: may_time_out -> is_late = true
            fi
        fi;
        store(client_stores, SOCKET_WAITING, 0)
    fi;
    atomic { !client_lock -> client_lock = true; has_leader = false; expected = 0 };
    if
    :: has_slept -> has_slept = false; read_wakeups_and_take(false)
    :: else -> take()
    fi
}

inline follow()
{
    atomic { follows[self] = true; unlock(client_lock) };
end_follower:
    if
    :: is_signalled[self]
    :: may_time_out -> is_late = true
    fi;
    atomic { !client_lock -> client_lock = true; follows[self] = false; is_signalled[self] = false }
}

proctype imux_infer(byte self; bool may_time_out)
{
    byte expected;
    bool has_slept, is_late;
    lock(client_lock);
    do
    :: has_ended[self] || is_late -> break
    :: else ->
        if
        :: has_leader -> follow()
        :: else -> lead()
        fi
    od;
    if
    :: follows[1 - self] && !has_leader && KEEPS(WITH_LEAD_PASSED_ON) -> is_signalled[1 - self] = true
    :: else
    fi;
    if
    :: KEEPS(WITH_DESCRIPTOR_UPDATED_AFTER_INFER) -> waiting_update_descriptor()
    :: else
    fi;
    atomic { has_returned[self] = true; is_late = false; unlock(client_lock) }
}

inline imux_poll()
{
    lock(client_lock);
    if
    :: ready == 0 -> waiting_poll()
    :: else
    fi;
    d_step { collected = collected + (ready > 0); ready = ready - (ready > 0) };
    waiting_update_descriptor();
    unlock(client_lock)
}

proctype event_loop()
{
    lock(client_lock);
    waiting_update_descriptor();
    unlock(client_lock);
end:
    do
    :: event_is_set || socket > 0 -> imux_poll()
    od
}

#define start_thread(self, may_time_out) is_started[self] = true; run imux_infer(self, may_time_out)
#define start_event_loop() has_descriptor = true; is_started[2] = true; run event_loop()

init
{
    atomic {
        start_memory();
        if
        :: start_thread(1, true)
        :: start_thread(1, false)
        fi;
        if
        :: start_thread(0, false)
        :: start_event_loop()
#ifdef THOROUGH
        :: start_event_loop(); is_started[3] = true
        :: start_event_loop(); start_thread(0, false)
#endif
        fi;
        run core();
        run send_wakeups()
    };
    timeout ->
    assert(!is_finished[0] || has_returned[0]);
    assert(!is_finished[1] || has_returned[1]);
    assert(!has_descriptor || collected == finished - is_finished[0] - is_finished[1])
}
