/* The entry points that libFuzzer calls, and where inputs come from. */
#include "tests/fuzz/fuzz.h"

#include <stdarg.h>
#include <stdio.h>

#define MAX_SEEDS 128
#define MAX_FIXED_MUTATIONS 6

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static struct input seeds[MAX_SEEDS];
static size_t seed_count, seeds_run;
static uint64_t generator;
static bool fixed;

void fuzz_seed(const void *data, size_t size)
{
	fuzz_check(seed_count < MAX_SEEDS);
	seeds[seed_count++] = (struct input){ xmemdup(data, size), size, size };
}

void fuzz_seed_texts(const char *const *texts, size_t count)
{
	for (size_t i = 0; i < count; i++)
		fuzz_seed(texts[i], strlen(texts[i]));
}

uint64_t fuzz_next(uint64_t *state)
{
	uint64_t mixed = *state += 0x9e3779b97f4a7c15;

	mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
	mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
	return mixed ^ mixed >> 31;
}

uint64_t fuzz_random(void)
{
	return fuzz_next(&generator);
}

void input_append(struct input *input, const void *data, size_t size)
{
	size = min_u64(size, input->room - input->size);
	if (size)
		memcpy(input->data + input->size, data, size);
	input->size += size;
}

/* Changes a byte, or drops or doubles a stretch. */
static void mutate_without_coverage(struct input *input)
{
	size_t at = fuzz_below(input->size), rest = input->size - at;
	size_t length = 1 + fuzz_below(min_u64(rest, 16));

	if (fuzz_one_in(2)) {
		input->data[at] ^= fuzz_one_in(2) ? 1U << fuzz_below(8) : fuzz_random();
	} else if (fuzz_one_in(2) && length <= input->room - input->size) {
		memmove(input->data + at + length, input->data + at, rest);
		input->size += length;
	} else {
		memmove(input->data + at, input->data + at + length, rest - length);
		input->size -= length;
	}
}

void fuzz_mutate_bytes(struct input *input)
{
	if (!fixed && input->room)
		input->size = LLVMFuzzerMutate(input->data, input->size, input->room);
	else if (input->size)
		mutate_without_coverage(input);
}

char *fuzz_text(const uint8_t *data, size_t size)
{
	return memcpy(xcalloc(size + 1, 1), data, size);
}

void fuzz_fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	abort();
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	/* libFuzzer's own mutations are not to be had yet. */
	fixed = true;
	fuzz_target.prepare();
	fixed = getenv("FUZZ_FIXED");
	fuzz_check(seed_count);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_target.run(data, size);
	return 0;
}

static void take_seed(struct input *input, size_t index)
{
	input->size = 0;
	input_append(input, seeds[index].data, seeds[index].size);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
	struct input input = { data, size, room };
	size_t mutations = 1;

	if (seeds_run < seed_count) {
		take_seed(&input, seeds_run++);
		return input.size;
	}
	if (fixed) {
		take_seed(&input, fuzz_below(seed_count));
		mutations += fuzz_below(MAX_FIXED_MUTATIONS);
	} else {
		generator ^= seed;
	}
	while (mutations--)
		(fuzz_target.mutate ? fuzz_target.mutate : fuzz_mutate_bytes)(&input);
	return input.size;
}
