/*
 * Shared memory behind store buffers: a store waits in its side's buffer for any length of time, while that
 * side's later loads go ahead. Neither side reads back what it wrote, so loads need not look in the buffer.
 * Define WORDS before including this.
 */
byte memory[WORDS];
chan client_stores = [4] of { byte, byte };
chan broker_stores = [4] of { byte, byte };

#define store(buffer, word, value) buffer ! word, value
#define fence(buffer) empty(buffer)

#define lock(mutex) atomic { !mutex -> mutex = true }
#define unlock(mutex) mutex = false

proctype write_back(chan buffer)
{
    byte word, value;
end:
    do
    :: d_step { buffer ? word, value; memory[word] = value; word = 0; value = 0 }
    od
}

/* The one safeguard that this run leaves out, or 0. Choosing it at run time spares a compilation for each. */
byte omitted;
#define KEEPS(safeguard) (omitted != safeguard)

inline start_memory()
{
    c_code { now.omitted = atoi(getenv("OMITTED")); };
    run write_back(client_stores);
    run write_back(broker_stores)
}
