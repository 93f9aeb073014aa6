#pragma once

/* Checks that the broker's lists and counts agree with each other, and with its requests. */
void invariants_check(void);
