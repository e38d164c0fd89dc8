/* Running a script. */
#include "lnet/conn.h"
#include "tests/fuzz/steps.h"

/* A step that takes longer is left to run beside the next ones. */
#define PATIENCE (200 * MSEC)
#define LATE_ANSWER (300 * MSEC)
#define WAIT_UNIT (100 * MSEC)
#define LONGEST_WAIT (5 * SEC)
#define MAX_ERRNO 133

struct running {
	const struct step *step;
	bool ended;
};

static struct steps *script;
static struct running running[STEPS_MAX];
static struct waitq step_ended;
/* Answers whose turn has come, and which the service has yet to ask for. */
static bool answer_ready[STEPS_MAX];
static bool is_seed, is_survey;

MAY_WAIT int script_wait(const struct step *step)
{
	fiber_sleep(step->amount * WAIT_UNIT % LONGEST_WAIT);
	return 0;
}

int script_disconnect(const struct step *step)
{
	pipes_break_all();
	return 0;
}

int script_limit_disk(const struct step *step)
{
	world_set_free_bytes(step->amount * MIB);
	return 0;
}

MAY_WAIT int script_call(const struct step *step, struct lnet_peer *peer, struct lnet_conn *conn,
			 struct lnet_call *call)
{
	call->opcode = step->which;
	call->request = step->message;

	int err = peer ? lnet_peer_call(peer, call) : lnet_conn_call(conn, call);

	if (!err)
		references_learn(call->reply);
	if (world_is_traced()) {
		fprintf(stderr, "\t%s: %s", op_find(step->which)->name, call->error.text);
		fields_print(stderr, call->reply);
		fputc('\n', stderr);
	}
	return err;
}

static const struct step *take_answer(enum opcode opcode)
{
	for (size_t i = 0; i < script->count; i++) {
		if (answer_ready[i] && script->at[i].which == opcode) {
			answer_ready[i] = false;
			return &script->at[i];
		}
	}
	return NULL;
}

static MAY_WAIT int send_answer(struct lnet_request *request, const ProtobufCMessage *reply)
{
	struct buf_pool *pool = request->conn->net->config.pool;
	SCOPED(buf)
	struct buf *zeros =
		pool && request->reply_room ? buf_try_alloc(pool, request->reply_room) : NULL;

	if (!zeros)
		return lnet_reply(request, reply);

	struct iovec bulk = { memset(zeros->data, 0, request->reply_room), request->reply_room };

	return lnet_reply_bulk(request, reply, &bulk, 1);
}

MAY_WAIT int script_serve(struct lnet_request *request)
{
	const struct step *step = take_answer(request->opcode);

	if (world_is_traced()) {
		fprintf(stderr, "\tthe service calls %s", op_find(request->opcode)->name);
		fields_print(stderr, request->in);
		fputc('\n', stderr);
	}
	if (step && step->flags & STEP_OVERLAPS)
		fiber_sleep(LATE_ANSWER);
	if (step && step->amount)
		return -(1 + (step->amount - 1) % MAX_ERRNO);
	if (step && !(step->flags & STEP_RAW))
		return send_answer(request, step->message);

	SCOPED(message) ProtobufCMessage *reply = service.answer ? service.answer(request) : NULL;

	if (!reply)
		reply = fields_new(op_find(request->opcode)->reply);
	if (is_seed)
		script_note_example(
			&(struct step){ STEP_ANSWER, request->opcode, .message = reply });
	return send_answer(request, reply);
}

static MAY_WAIT int run_step(void *arg)
{
	struct running *task = arg;
	const struct step *step = task->step;
	int err = step->kind == STEP_CALL ? service.call(step)
					  : service.actions[step->which].run(step);

	if (err && is_seed && !(step->flags & STEP_MAY_FAIL)) {
		step_print(step);
		fuzz_fail("that step of a seed fails with: %s", strerror(-err));
	}
	if (is_survey && err != -EOPNOTSUPP)
		script_note_example(step);
	task->ended = true;
	waitq_wake_all(&step_ended);
	return 0;
}

static MAY_WAIT void start_step(struct group *steps, size_t index)
{
	const struct step *step = &script->at[index];
	bool alone = step->kind == STEP_ACTION && service.actions[step->which].alone;
	uint64_t deadline = alone ? NEVER : clock_now() + PATIENCE;

	references_resolve(step->message);
	if (world_is_traced())
		step_print(step);
	answer_ready[index] = step->kind == STEP_ANSWER;
	if (step->kind == STEP_ANSWER)
		return;
	running[index] = (struct running){ .step = step };
	group_spawn(steps, run_step, &running[index]);
	if (step->flags & STEP_OVERLAPS && !alone)
		return;
	while (!running[index].ended && !waitq_wait(&step_ended, deadline))
		continue;
}

static MAY_WAIT void play(void *unused)
{
	struct group steps;

	group_init(&steps, 0);
	waitq_init(&step_ended);
	service.start();
	for (size_t i = 0; i < script->count; i++)
		start_step(&steps, i);
	for (uint64_t deadline = clock_now() + LONGEST_WAIT;
	     steps.running && !waitq_wait(&step_ended, deadline);)
		continue;
	fiber_sleep(PATIENCE);
	service.interrupt();
	group_join(&steps);
	service.stop();
}

static void run_steps(struct steps *steps)
{
	script = steps;
	memset(answer_ready, 0, sizeof(answer_ready));
	references_reset();
	world_run(play, NULL);
	if (service.destroy)
		service.destroy();
}

void script_run(const uint8_t *data, size_t size)
{
	SCOPED(steps) struct steps steps = { 0 };

	steps_decode(&steps, data, size);
	run_steps(&steps);
}

/* Finds out which calls the service serves. */
static void survey(void)
{
	SCOPED(steps) struct steps steps = { 0 };

	for (struct step step = { .kind = STEP_CALL }; step.which < OP_LIMIT; step.which++) {
		if (!step_type(&step))
			continue;
		fuzz_check(steps.count < STEPS_MAX);
		step.message = fields_new(step_type(&step));
		steps_insert(&steps, steps.count, step);
	}
	is_survey = true;
	run_steps(&steps);
	is_survey = false;
}

/* Each seed is run, since one that no longer works would leave its code unreached in silence. */
void script_prepare(void)
{
	survey();
	for (const char *const *text = service.seeds; *text; text++) {
		SCOPED(steps) struct steps steps = { 0 };

		steps_parse(&steps, *text);
		for (size_t i = 0; i < steps.count; i++)
			script_note_example(&steps.at[i]);
		script_seed(&steps);
		is_seed = true;
		run_steps(&steps);
		is_seed = false;
	}

	SCOPED(steps) struct steps first = { 0 };

	steps_parse(&first, service.seeds[0]);
	script_seed_every_call(&first);
}
