/*
 * The store against a model that keeps a version for each byte. Each round runs random writes,
 * cuts, punches, destroys and reads at once. As their order makes no difference, the model applies
 * them as they are drawn, and all must agree when the round is over. In some rounds an object
 * is replaced by a clone of another, and some are cut short by a crash and then repeated.
 */
#include "oss/store/window.h"
#include "tests/unit/support_oss.h"

#define OBJECTS 4
#define SPAN (2 * WINDOW_SIZE + 3 * STORE_BLOCK)
#define ROUNDS 200
#define STEPS 10
/* A clone twice at once, and the destroy of the object whose place it takes. */
#define CLONE_STEPS 3
/* Versions are drawn from a band that moves up more slowly than its width. */
#define VERSION_BAND 40
#define VERSIONS_PER_ROUND 10

struct model {
	uint64_t id, base;
	uint32_t written[SPAN], cut[SPAN];
	uint8_t writer[SPAN]; /* the id under which the byte was written */
	uint32_t newest, destroyed;
	bool cloning; /* from or to it, so it is left alone in this round */
};

_Static_assert(OBJECTS + ROUNDS <= UINT8_MAX, "a writer is one byte");

struct clone {
	uint64_t id, source;
};

struct world {
	struct rig rig;
	uint64_t seed;
	uint32_t floor;
	struct model objects[OBJECTS];
	uint64_t last_id;
	struct clone clones[ROUNDS];
	size_t clone_count;
};

struct step {
	struct world *world;
	struct model *object;
	struct range bytes;
	uint32_t version;
	struct parcel parcel;
	struct clone clone;
	int (*run)(void *step);
};

static uint64_t draw(struct world *world, uint64_t bound)
{
	return support_random_below(&world->seed, bound);
}

/* Writes of one version agree, as a repeated write does with the first. */
static uint8_t byte_of(uint64_t id, uint64_t at, uint32_t version)
{
	return 1 + (id * 77 + at * 13 + at / 4093 + (uint64_t)version * 31) % 255;
}

static uint8_t model_byte(const struct model *object, uint64_t at)
{
	uint32_t version = object->written[at];

	if (!version || version < object->cut[at] || version < object->destroyed)
		return 0;
	return byte_of(object->writer[at], at, version);
}

/* Half of them crowd around a window's edge, where they overlap in every way. */
static struct range draw_bytes(struct world *world)
{
	static const uint64_t longest[] = { 16, 300, 4 * KIB, 20 * KIB, SPAN };
	uint64_t start = draw(world, 2)
				 ? draw(world, SPAN)
				 : WINDOW_SIZE - 2 * STORE_BLOCK + draw(world, 4 * STORE_BLOCK);
	uint64_t end = start + 1 + draw(world, longest[draw(world, ARRAY_SIZE(longest))]);

	if (!draw(world, 3))
		start = round_down(start, STORE_BLOCK);
	if (!draw(world, 3))
		end = round_up(end, STORE_BLOCK);
	return (struct range){ start, min_u64(end, SPAN) };
}

static struct model *draw_object(struct world *world)
{
	for (;;) {
		struct model *object = &world->objects[draw(world, OBJECTS)];

		if (!object->cloning)
			return object;
	}
}

static void draw_target(struct step *step)
{
	struct world *world = step->world;

	step->object = draw_object(world);
	step->bytes = draw_bytes(world);
	step->version = world->floor + draw(world, VERSION_BAND);
}

static void plan_piece(struct step *step)
{
	struct model *object = step->object;
	size_t length = step->bytes.end - step->bytes.start;
	SCOPED(heap) uint8_t *data = xmalloc(length);

	for (uint64_t at = step->bytes.start; at < step->bytes.end; at++) {
		data[at - step->bytes.start] = byte_of(object->id, at, step->version);
		if (object->written[at] < step->version)
			object->writer[at] = object->id;
		object->written[at] = max_u64(object->written[at], step->version);
	}
	object->newest = max_u64(object->newest, step->version);
	parcel_add(&step->parcel, object->id, object->base + step->bytes.start, data, length,
		   step->version);
}

static MAY_WAIT int run_write(void *arg)
{
	struct step *step = arg;

	return store_write(step->world->rig.store, &step->parcel.write, NULL);
}

static MAY_WAIT int run_cut(void *arg)
{
	struct step *step = arg;

	return rig_cut(&step->world->rig, step->object->id, step->object->base + step->bytes.start,
		       step->version);
}

static MAY_WAIT int run_punch(void *arg)
{
	struct step *step = arg;
	uint64_t base = step->object->base;

	return rig_punch(&step->world->rig, step->object->id,
			 (struct range){ base + step->bytes.start, base + step->bytes.end },
			 step->version);
}

static MAY_WAIT int run_destroy(void *arg)
{
	struct step *step = arg;

	return rig_destroy(&step->world->rig, step->object->id, step->version);
}

static MAY_WAIT int run_clone(void *arg)
{
	struct step *step = arg;

	return rig_clone(&step->world->rig, step->clone.id, step->clone.source);
}

static MAY_WAIT int run_retirement(void *arg)
{
	struct step *step = arg;

	return rig_destroy(&step->world->rig, step->clone.id, UINT32_MAX);
}

/* It may see any state of the round, but never damage, such as blocks that were reused. */
static MAY_WAIT int run_reads(void *arg)
{
	struct step *step = arg;
	size_t length = step->bytes.end - step->bytes.start;
	SCOPED(heap) uint8_t *data = xmalloc(length);
	int err = 0;

	for (int i = 0; i < 8 && (!err || err == -ENOENT); i++) {
		fiber_sleep(100 * USEC);
		err = rig_read(&step->world->rig, step->object->id,
			       step->object->base + step->bytes.start, data, length);
	}
	return err == -ENOENT ? 0 : err;
}

static void plan_step(struct step *step)
{
	uint64_t kind = draw(step->world, 100);

	draw_target(step);
	if (kind < 62) {
		plan_piece(step);
		while (step->parcel.write.count < 4 && !draw(step->world, 3)) {
			draw_target(step);
			plan_piece(step);
		}
		step->run = run_write;
	} else if (kind < 72) {
		for (uint64_t at = step->bytes.start; at < step->bytes.end; at++)
			step->object->cut[at] = max_u64(step->object->cut[at], step->version);
		step->run = run_punch;
	} else if (kind < 77) {
		for (uint64_t at = step->bytes.start; at < SPAN; at++)
			step->object->cut[at] = max_u64(step->object->cut[at], step->version);
		step->run = run_cut;
	} else if (kind < 79) {
		step->object->destroyed = max_u64(step->object->destroyed, step->version);
		step->run = run_destroy;
	} else if (kind < 84 && step->world->clone_count) {
		step->clone = step->world->clones[draw(step->world, step->world->clone_count)];
		step->run = run_clone;
	} else {
		step->run = run_reads;
	}
}

static bool model_exists(const struct model *object)
{
	return object->newest && object->newest >= object->destroyed;
}

/* Far out, an object counts as a long one. */
static void renew(struct world *world, struct model *object)
{
	memset(object, 0, sizeof(*object));
	object->id = ++world->last_id;
	object->base = draw(world, 2) * TIB;
}

static void plan_clone(struct world *world, struct step *steps)
{
	struct model *source = draw_object(world);

	source->cloning = true;

	struct model *copy = draw_object(world);

	steps[0].clone.id = copy->id;
	steps[0].run = run_retirement;
	renew(world, copy);
	if (model_exists(source) || !source->destroyed)
		*copy = *source;
	copy->id = world->last_id;
	copy->cloning = true;
	world->clones[world->clone_count++] = (struct clone){ copy->id, source->id };
	for (size_t i = 1; i < CLONE_STEPS; i++) {
		steps[i].clone = world->clones[world->clone_count - 1];
		steps[i].run = run_clone;
	}
}

static MAY_WAIT void compare(struct world *world, const struct model *object, struct range bytes)
{
	SCOPED(heap) uint8_t *data = xmalloc(bytes.end - bytes.start);

	assert_int_equal(rig_read(&world->rig, object->id, object->base + bytes.start, data,
				  bytes.end - bytes.start),
			 model_exists(object) ? 0 : -ENOENT);
	for (uint64_t at = bytes.start; at < bytes.end; at++)
		if (data[at - bytes.start] != model_byte(object, at))
			fail_msg("object %" PRIu64 " differs at %" PRIu64, object->id, at);
}

static MAY_WAIT void compare_holes(struct world *world, const struct model *object)
{
	struct range bytes = draw_bytes(world);
	struct range asked = { object->base + bytes.start, object->base + bytes.end };
	bool has_data[SPAN / STORE_BLOCK] = { 0 };
	uint64_t blocks = 0;

	for (uint64_t at = 0; at < SPAN; at++)
		has_data[at / STORE_BLOCK] |= model_byte(object, at) != 0;
	for (size_t i = 0; i < ARRAY_SIZE(has_data); i++)
		blocks += has_data[i];
	assert_int_equal(rig_blocks(&world->rig, object->id), blocks);

	for (int hole = 0; hole < 2; hole++) {
		uint64_t at = bytes.start;

		while (at < bytes.end && has_data[at / STORE_BLOCK] == hole)
			at++;
		assert_int_equal(rig_seek(&world->rig, object->id, asked, hole), object->base + at);
	}
}

static MAY_WAIT int run_steps(struct world *world, struct step *steps)
{
	uint64_t first = draw(world, STEPS);
	struct group group;

	group_init(&group, 1 + draw(world, STEPS));
	for (size_t i = 0; i < STEPS; i++) {
		struct step *step = &steps[(first + i) % STEPS];

		group_spawn(&group, step->run, step);
	}
	return group_join(&group);
}

static MAY_WAIT void run_round(struct world *world)
{
	struct step steps[STEPS] = { 0 };
	uint64_t existing = 0;

	if (!draw(world, 3))
		plan_clone(world, steps);
	for (size_t i = 0; i < STEPS; i++) {
		steps[i].world = world;
		if (!steps[i].run)
			plan_step(&steps[i]);
	}
	if (!draw(world, 5))
		rig_crash_at(draw(world, STEPS));

	int err = run_steps(world, steps);

	if (rig_recover(&world->rig)) {
		rig_assert_sound(&world->rig);
		err = run_steps(world, steps);
	}
	assert_int_equal(err, 0);
	for (size_t i = 0; i < STEPS; i++)
		parcel_cleanup(&steps[i].parcel);

	if (!draw(world, 20)) {
		uint64_t used = rig_space(&world->rig).used_bytes;

		rig_reopen(&world->rig);
		assert_int_equal(rig_space(&world->rig).used_bytes, used);
	}
	for (size_t i = 0; i < OBJECTS; i++) {
		compare(world, &world->objects[i], (struct range){ 0, SPAN });
		compare(world, &world->objects[i], draw_bytes(world));
		compare_holes(world, &world->objects[i]);
		existing += model_exists(&world->objects[i]);
		world->objects[i].cloning = false;
	}
	assert_int_equal(rig_space(&world->rig).used_files, existing);
	rig_assert_sound(&world->rig);
}

/* The target is small, so that freed blocks are soon used again. */
LOOP_TEST(the_store_agrees_with_a_model_of_bytes)
{
	SCOPED(heap) struct world *world = xcalloc(1, sizeof(*world));

	world->seed = support_seed();
	rig_start(&world->rig, state, 32 * MIB);
	for (size_t i = 0; i < OBJECTS; i++)
		renew(world, &world->objects[i]);
	for (uint32_t round = 0; round < ROUNDS; round++) {
		world->floor = 1 + round * VERSIONS_PER_ROUND;
		run_round(world);
	}

	for (size_t i = 0; i < OBJECTS; i++)
		assert_int_equal(rig_destroy(&world->rig, world->objects[i].id, UINT32_MAX), 0);
	for (int pass = 0; pass < 2; pass++) {
		rig_assert_empty(&world->rig);
		assert_int_equal(rig_space(&world->rig).available_bytes, 32 * MIB);
		rig_reopen(&world->rig);
	}
	store_close(world->rig.store);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		support_test_in_dir(the_store_agrees_with_a_model_of_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
