/*
 * Inputs that are a list of steps, for a service that keeps state. A step is a call to the service,
 * the answer that it will get to its next call of some kind, or an action such as a restart. Calls
 * and answers come from the table in proto/ops.h, so a new one is fuzzed with no change here.
 *
 * Seeds are lines of text:
 *
 *	0 CREATE parent=@ino1 name=a	actor 0 makes this call, which must succeed
 *	1&? REMOVE ...			the next step does not wait for it, and it may fail
 *	0! RENEW ...			it goes as it is, with no fields filled in
 *	0 =RECALL/5			the service's next RECALL is answered with errno 5
 *	0& =GLIMPSE size=9		or with this, late
 *	0&! =WRITE			or as usual, but late
 *	0 wait/20			an action, and its amount
 *
 * "@ino1" is the second inode number that replies have named in this run, and "@start0+2" is two
 * past the first start; see steps.c for the names.
 */
#pragma once

#include "tests/fuzz/fields.h"
#include "tests/fuzz/pipes.h"

#define SCRIPT_ACTORS 3

enum step_kind {
	STEP_CALL,
	STEP_ANSWER,
	STEP_ACTION,
	STEP_KINDS
};

enum step_flag {
	STEP_OVERLAPS = 1 << 0,
	STEP_RAW = 1 << 1,
	STEP_MAY_FAIL = 1 << 2,
};

struct step {
	uint8_t kind, which, actor, flags; /* which: an opcode, or the index of an action */
	uint16_t amount;
	ProtobufCMessage *message;
};

struct action {
	const char *name;
	const ProtobufCMessageDescriptor *type;
	MAY_WAIT int (*run)(const struct step *step);
	bool alone; /* no other step starts while it runs */
};

struct service {
	const char *const *seeds; /* ends with NULL */
	const struct action *actions;
	size_t action_count;

	MAY_WAIT void (*start)(void);
	/* Ends the steps that still run; once they have, `stop` frees all. */
	MAY_WAIT void (*interrupt)(void);
	MAY_WAIT void (*stop)(void);
	/* Optional: runs once every fiber has ended. */
	void (*destroy)(void);
	/* Fills in what a true peer would, and makes the call by script_call. */
	MAY_WAIT int (*call)(const struct step *step);
	/* Optional: what a true peer would answer, for message_free; or NULL for an empty reply. */
	ProtobufCMessage *(*answer)(const struct lnet_request *request);
};

extern const struct service service;

/* For the target. */
void script_prepare(void);
void script_run(const uint8_t *data, size_t size);
void script_mutate(struct input *input);

/* Makes the call of @step through @peer or else @conn. The caller frees the reply. */
MAY_WAIT int script_call(const struct step *step, struct lnet_peer *peer, struct lnet_conn *conn,
			 struct lnet_call *call);
/* Serves the calls that the service makes. Room for bulk data is filled with zeros. */
MAY_WAIT int script_serve(struct lnet_request *request);

/* Actions that every service has. */
MAY_WAIT int script_wait(const struct step *step);
int script_disconnect(const struct step *step);
int script_limit_disk(const struct step *step);
/* clang-format off */
#define SCRIPT_ACTIONS \
	{ "wait", &sheen__empty__descriptor, script_wait, true }, \
	{ "disconnect", &sheen__empty__descriptor, script_disconnect, true }, \
	{ "free_mib", &sheen__empty__descriptor, script_limit_disk, true }
/* clang-format on */
