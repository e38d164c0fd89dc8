/* Making new scripts from old ones. */
#include "tests/fuzz/steps.h"

#define MAX_EXAMPLES 1024
#define MAX_SEED (32 * KIB)
#define CALLS_PER_SEED 8

static struct step examples[MAX_EXAMPLES];
static size_t example_count;

static struct step copy_of(const struct step *step)
{
	struct step copy = *step;

	copy.message = message_copy(step->message);
	return copy;
}

static size_t count_like(const struct step *step)
{
	size_t count = 0;

	for (size_t i = 0; i < example_count; i++)
		count += examples[i].kind == step->kind && examples[i].which == step->which;
	return count;
}

void script_note_example(const struct step *step)
{
	/* Or heartbeats would crowd out the rest. */
	if (example_count == MAX_EXAMPLES || (step->kind == STEP_ANSWER && count_like(step) >= 4))
		return;
	examples[example_count++] = copy_of(step);
	mutate_learn(step->message);
}

void script_seed(const struct steps *steps)
{
	uint8_t bytes[MAX_SEED];
	struct input input = { bytes, 0, sizeof(bytes) };

	steps_encode(steps, &input);
	fuzz_seed(bytes, input.size);
}

/* The context is left to be filled in, or the call would seldom be let in. */
static struct step filled(struct step step)
{
	step.message = fields_new(step_type(&step));
	mutate_fill(step.message);

	const ProtobufCMessageDescriptor *type = step.message->descriptor;

	for (size_t i = 0; i < type->n_fields; i++)
		if (type->fields[i].descriptor == &sheen__context__descriptor ||
		    type->fields[i].descriptor == &sheen__address__descriptor)
			field_drop_last(step.message, &type->fields[i]);
	return step;
}

void script_seed_every_call(const struct steps *first)
{
	for (struct step call = { .kind = STEP_CALL }; call.which < OP_LIMIT;) {
		SCOPED(steps) struct steps steps = { 0 };

		for (size_t i = 0; i < first->count; i++)
			steps_insert(&steps, i, copy_of(&first->at[i]));
		for (; call.which < OP_LIMIT && steps.count < first->count + CALLS_PER_SEED;
		     call.which++)
			if (count_like(&call))
				steps_insert(&steps, steps.count, filled(call));
		script_seed(&steps);
	}
}

static struct step invent(void)
{
	struct step step = { .kind = fuzz_below(STEP_KINDS), .which = fuzz_below(OP_LIMIT) };

	if (!step_type(&step) || !fuzz_one_in(8))
		step = examples[fuzz_below(example_count)];
	if (fuzz_one_in(2))
		step.actor = fuzz_below(SCRIPT_ACTORS);
	if (!step.message || fuzz_one_in(4))
		return filled(step);
	step = copy_of(&step);
	for (size_t changes = fuzz_below(3); changes; changes--)
		mutate_message(step.message);
	return step;
}

static struct step take_out(struct steps *steps, struct step *step)
{
	struct step taken = *step;

	memmove(step, step + 1, (steps->at + --steps->count - step) * sizeof(*step));
	return taken;
}

/* Later steps are changed more often: the first ones make the state that the others need. */
static size_t late_place(size_t count)
{
	return max_u64(fuzz_below(count), fuzz_below(count));
}

static void mutate_once(struct steps *steps)
{
	size_t choice = steps->count ? fuzz_below(20) : 0, place = late_place(steps->count + 1);
	struct step *step = &steps->at[steps->count ? late_place(steps->count) : 0];

	if (choice < 6) {
		steps_insert(steps, place, invent());
	} else if (choice == 6) {
		steps_insert(steps, place, copy_of(step));
	} else if (choice == 7) {
		message_free(take_out(steps, step).message);
	} else if (choice == 8) {
		struct step moved = take_out(steps, step);

		steps_insert(steps, min_u64(place, steps->count), moved);
	} else if (choice == 9) {
		step->actor = fuzz_below(SCRIPT_ACTORS);
	} else if (choice < 12) {
		step->flags ^= fuzz_one_in(4) ? STEP_RAW : STEP_OVERLAPS;
	} else if (choice == 12) {
		step->amount = fuzz_one_in(2) ? fuzz_below(140) : mutate_number(step->amount);
	} else {
		mutate_message(step->message);
	}
}

/* Starting a service costs as much as many steps, so each run tries several changes. */
void script_mutate(struct input *input)
{
	SCOPED(steps) struct steps steps = { 0 };

	steps_decode(&steps, input->data, input->size);
	for (size_t changes = 1 + fuzz_below(4); changes; changes--)
		mutate_once(&steps);
	steps_encode(&steps, input);
}
