/*
 * Inputs that are what one end of a connection hears: a byte of the bits below, and then frames.
 * Their seeds are recorded from two real ends, which the world makes say the same each time.
 */
#pragma once

#include "tests/fuzz/pipes.h"

enum stream_mode {
	STREAM_AT_DIALER = 1 << 0,
	STREAM_VERBS = 1 << 1,
	STREAM_VARIANT = 3 << 2, /* these two bits are the target's own */
	STREAM_IN_PLACE = 1 << 4,
	STREAM_STRIDE = 3 << 5, /* how many bytes come at a time */
};

struct stream {
	unsigned mode, variant;
	enum nid_kind kind;
	struct tap tap;
	const uint8_t *data;
	size_t size;
	bool must_succeed; /* it is a seed, as it was recorded */
};

/* Sets two ends going, calls stream_play, and stops them. It is given the struct stream. */
typedef MAY_WAIT void stream_scene(void *stream);

/* Records a seed for each end, driver and variant. */
void stream_prepare(stream_scene *scene, bool once_open, unsigned variants);
void stream_run(stream_scene *scene, bool once_open, const uint8_t *data, size_t size);
MAY_WAIT void stream_play(struct stream *stream);
void stream_mutate(struct input *input);
