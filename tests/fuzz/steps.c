#include "tests/fuzz/steps.h"

/* A reference is this, with the index of its name, its offset and its rank in a byte each. */
#define REFERENCE ((uint64_t)0x7ab1e << 44)
#define REFERENCE_BITS 24
#define MAX_LEARNT 64

/* What comes before each step's packed message. */
struct head {
	uint8_t kind, which, actor, flags;
	uint16_t amount, size;
};

static const char *const names[] = { "ino",    "object",   "client", "start",
				     "cookie", "sequence", "id",     "number" };
static struct learnt {
	size_t count;
	uint64_t at[MAX_LEARNT];
} learnt[ARRAY_SIZE(names)];

static const char flag_marks[] = "&!?";

const ProtobufCMessageDescriptor *step_type(const struct step *step)
{
	const struct op *op = op_find(step->which);

	if (step->kind == STEP_ACTION)
		return step->which < service.action_count ? service.actions[step->which].type
							  : NULL;
	if (!op || step->kind >= STEP_KINDS)
		return NULL;
	return step->kind == STEP_CALL ? op->request : op->reply;
}

static const char *name_of(const struct step *step)
{
	return step->kind == STEP_ACTION ? service.actions[step->which].name
					 : op_find(step->which)->name;
}

void step_print(const struct step *step)
{
	fprintf(stderr, "%u", step->actor);
	for (size_t i = 0; flag_marks[i]; i++)
		if (step->flags & 1U << i)
			fputc(flag_marks[i], stderr);
	fprintf(stderr, " %s%s/%u", step->kind == STEP_ANSWER ? "=" : "", name_of(step),
		step->amount);
	fields_print(stderr, step->message);
	fputc('\n', stderr);
}

void steps_insert(struct steps *steps, size_t place, struct step step)
{
	if (steps->count == STEPS_MAX) {
		message_free(step.message);
		return;
	}
	memmove(&steps->at[place + 1], &steps->at[place], (steps->count++ - place) * sizeof(step));
	steps->at[place] = step;
}

void steps_cleanup(struct steps *steps)
{
	while (steps->count)
		message_free(steps->at[--steps->count].message);
}

void steps_decode(struct steps *steps, const uint8_t *data, size_t size)
{
	struct head head;

	for (size_t at = 0; at + sizeof(head) <= size; at += head.size) {
		memcpy(&head, data + at, sizeof(head));
		at += sizeof(head);

		struct step step = { head.kind,	 head.which,  head.actor % SCRIPT_ACTORS,
				     head.flags, head.amount, NULL };

		if (step_type(&step) && head.size <= size - at)
			step.message = protobuf_c_message_unpack(step_type(&step), NULL, head.size,
								 data + at);
		if (step.message)
			steps_insert(steps, steps->count, step);
	}
}

void steps_encode(const struct steps *steps, struct input *input)
{
	input->size = 0;
	for (const struct step *step = steps->at; step < steps->at + steps->count; step++) {
		size_t size;
		SCOPED(heap) void *packed = message_pack(step->message, &size);
		struct head head = { step->kind,  step->which,	step->actor,
				     step->flags, step->amount, size };

		if (size > UINT16_MAX || sizeof(head) + size > input->room - input->size)
			continue;
		input_append(input, &head, sizeof(head));
		input_append(input, packed, size);
	}
}

/* @words with a number in the place of each reference. The caller frees it. */
static char *spell_references(const char *words)
{
	const char *mark = strstr(words, "=@");

	if (!mark)
		return xstrdup(words);

	size_t name = 0;

	while (strncmp(mark + 2, names[name], strlen(names[name])) != 0)
		fuzz_check(++name < ARRAY_SIZE(names));

	char *end;
	uint64_t rank = strtoull(mark + 2 + strlen(names[name]), &end, 10);
	uint64_t offset = *end == '+' ? strtoull(end, &end, 10) : 0;
	SCOPED(heap) char *rest = spell_references(end);

	return xasprintf("%.*s=%" PRIu64 "%s", (int)(mark - words), words,
			 REFERENCE | name << 16 | offset << 8 | rank, rest);
}

static struct step parse_step(char *line)
{
	const char *who = strsep(&line, " ");
	char *amount = strsep(&line, " ");
	const char *name = strsep(&amount, "/");
	struct step step = { .actor = *who - '0', .amount = amount ? strtoul(amount, NULL, 0) : 0 };
	SCOPED(heap) char *words = spell_references(line ? line : "");

	for (size_t i = 0; flag_marks[i]; i++)
		step.flags |= !!strchr(who, flag_marks[i]) << i;
	step.kind = *name == '=' ? STEP_ANSWER : *name >= 'a' ? STEP_ACTION : STEP_CALL;
	name += step.kind == STEP_ANSWER;
	while (!step_type(&step) || strcmp(name_of(&step), name) != 0)
		if (++step.which == OP_LIMIT)
			fuzz_fail("a seed has the unknown step %s", name);
	step.message = fields_parse(step_type(&step), words);
	return step;
}

void steps_parse(struct steps *steps, const char *text)
{
	SCOPED(heap) char *copy = xstrdup(text);

	for (char *rest = copy; rest && *rest;) {
		fuzz_check(steps->count < STEPS_MAX);
		steps_insert(steps, steps->count, parse_step(strsep(&rest, "\n")));
	}
}

void references_reset(void)
{
	memset(learnt, 0, sizeof(learnt));
}

static void learn(const ProtobufCFieldDescriptor *field, void *place, void *arg)
{
	bool wide = field->type == PROTOBUF_C_TYPE_UINT64 || field->type == PROTOBUF_C_TYPE_FIXED64;

	if (!wide || !field_number(field, place))
		return;
	for (size_t name = 0; name < ARRAY_SIZE(names); name++) {
		struct learnt *numbers = &learnt[name];
		size_t rank = 0;

		if (strcmp(field->name, names[name]) != 0)
			continue;
		while (rank < numbers->count && numbers->at[rank] != field_number(field, place))
			rank++;
		if (rank == numbers->count && rank < MAX_LEARNT)
			numbers->at[numbers->count++] = field_number(field, place);
	}
}

void references_learn(const ProtobufCMessage *reply)
{
	fields_visit(reply, learn, NULL);
}

static void resolve(const ProtobufCFieldDescriptor *field, void *place, void *arg)
{
	uint64_t number = field_is_text(field) ? 0 : field_number(field, place);

	if (number >> REFERENCE_BITS != REFERENCE >> REFERENCE_BITS)
		return;

	const struct learnt *numbers = &learnt[(uint8_t)(number >> 16) % ARRAY_SIZE(names)];
	uint64_t base = numbers->count ? numbers->at[(uint8_t)number % numbers->count] : 0;

	field_set_number(field, place, base + (uint8_t)(number >> 8));
}

void references_resolve(ProtobufCMessage *message)
{
	fields_visit(message, resolve, NULL);
}
