/* What every test program uses: cmocka, a scratch folder, and a bound on how long it may hang. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* ringfeed has its own. */
#undef fail

#include "base/clock.h"
#include "base/error.h"
#include "ringfeed.h"

/* Far longer than anything takes; it only turns a hang into a failure. */
#define PATIENCE (60 * SECOND)

int test_set_up(void **state);
int test_tear_down(void **state);

#define TEST(function) { #function, function, test_set_up, test_tear_down, NULL }

/* The test gets `value` in *state. */
#define TEST_WITH(function, label, value) \
	{ #function " (" label ")", function, test_set_up, test_tear_down, (void *)(value) }

#define TEST_MAIN(...) \
	int main(void) \
	{ \
		const struct CMUnitTest tests[] = { __VA_ARGS__ }; \
		cmocka_set_test_filter(getenv("ONLY")); \
		return cmocka_run_group_tests(tests, NULL, NULL); \
	}

/* Formats into memory that lasts until the test ends. */
const char *text(const char *format, ...) PRINTF_LIKE(1, 2);
void *keep_until_test_ends(void *allocation);

/* A path in the test's own folder, and one in the build's. */
const char *scratch(const char *name);
const char *built(const char *name);

_Noreturn void fail_at(const char *file, int line, const char *message);
_Noreturn void skip_because(const char *reason);

#define fail_test(...) fail_at(__FILE__, __LINE__, text(__VA_ARGS__))

/* Unlike cmocka's, these tell an analyser that a failure goes no further. */
#define require(condition) \
	((condition) ? (void)0 : fail_test("%s is false (errno: %s)", #condition, strerror(errno)))
#define assert_ok(result) \
	((result) >= 0 ? (void)0 : fail_test("%s failed: %s", #result, rf_last_error()))

void check_contains(const char *file, int line, const char *haystack, const char *needle);
#define assert_contains(haystack, needle) check_contains(__FILE__, __LINE__, haystack, needle)

void check_fails(const char *file, int line, int result, int code, const char *needle);
#define assert_fails(result, code, needle) check_fails(__FILE__, __LINE__, result, code, needle)

/* For a state that no descriptor announces, such as another process's in /proc. */
#define await(condition) \
	for (uint64_t deadline_ = now_ns() + PATIENCE; !(condition); usleep(500)) \
		if (now_ns() > deadline_) \
	fail_test("gave up waiting for %s", #condition)
