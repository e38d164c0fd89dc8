/* The steps of a script as bytes and as text. Private to the script*.c files. */
#pragma once

#include "tests/fuzz/script.h"

#define STEPS_MAX 96

struct steps {
	size_t count;
	struct step at[STEPS_MAX];
};

/* Any bytes give some steps: those that name nothing, or do not unpack, are left out. */
void steps_decode(struct steps *steps, const uint8_t *data, size_t size);
/* Leaves out what does not fit. */
void steps_encode(const struct steps *steps, struct input *input);
void steps_parse(struct steps *steps, const char *text);
void steps_cleanup(struct steps *steps);
/* Takes the step's message, even if there is no room for it. */
void steps_insert(struct steps *steps, size_t place, struct step step);

/* NULL if there is no such call or action. */
const ProtobufCMessageDescriptor *step_type(const struct step *step);
void step_print(const struct step *step);

/* Numbers that the service hands out, which steps name by reference. */
void references_reset(void);
void references_learn(const ProtobufCMessage *reply);
void references_resolve(ProtobufCMessage *message);

/* For the mutator: a call that the service serves, an action, or an answer that it was given. */
void script_note_example(const struct step *step);
/* Adds a seed that follows @first with every call that the service serves. */
void script_seed_every_call(const struct steps *first);
void script_seed(const struct steps *steps);
