/*
 * A tool answers wrong usage with a complaint and an exit. Here the complaint unwinds the stack
 * instead, which runs the SCOPED cleanups on the way, so that real leaks still show.
 */
#include <sanitizer/asan_interface.h>
#include <setjmp.h>
#include <unwind.h>

#include "tests/fuzz/fuzz.h"

#define STACK_SLACK (32 * KIB)

_Noreturn void __wrap_text_complain(const char *format, ...);

static jmp_buf landing;
static uintptr_t landing_frame;

static _Unwind_Reason_Code land_if_there(int version, _Unwind_Action actions,
					 _Unwind_Exception_Class class,
					 struct _Unwind_Exception *exception,
					 struct _Unwind_Context *context, void *arg)
{
	char *bottom = (char *)__builtin_frame_address(0) - STACK_SLACK;

	/* A frame that is unwound leaves its marks on the stack. */
	__asan_unpoison_memory_region(bottom, landing_frame - (uintptr_t)bottom);
	if (_Unwind_GetCFA(context) > landing_frame)
		longjmp(landing, 1);
	return _URC_NO_REASON;
}

void __wrap_text_complain(const char *format, ...)
{
	static struct _Unwind_Exception exception;

	fuzz_check(landing_frame);
	_Unwind_ForcedUnwind(&exception, land_if_there, NULL);
	fuzz_fail("cannot unwind the stack");
}

bool fuzz_try_usage(void (*parse)(void *), void *arg)
{
	landing_frame = (uintptr_t)__builtin_frame_address(0);
	if (setjmp(landing)) {
		landing_frame = 0;
		return false;
	}
	parse(arg);
	landing_frame = 0;
	return true;
}
