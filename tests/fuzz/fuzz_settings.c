/* A settings file, and the same bytes as one assignment. */
#include <sys/mman.h>
#include <unistd.h>

#include "common/settings.h"
#include "common/text.h"
#include "tests/fuzz/fuzz.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static struct settings defaults;
static int file;
static char *path;

static void prepare(void)
{
	static const char *const seeds[] = {
#define X(section, key, type, scope, preset, least, most, help)                                    \
#section ":\n  " #key ": " most "\n", #section "." #key "=" preset,
		SETTINGS(X)
#undef X
			"---\n# a\tcomment\nnet:\n  listen: 'a@tcp0'\n  timeout: 1S\nlog: ~\n...\n",
		"{log: {level: \"Debug\"}, client: {cache_size: &a 1GiB, rpc_size: *a}}",
		"%YAML 1.1\n---\n? debug\n: !!map\n  faults: >-\n    a\n    b\nnet: [[{a: [1]}]]\n",
	};

	settings_defaults(&defaults);
	file = memfd_create("settings", MFD_CLOEXEC);
	fuzz_check(file >= 0);
	path = xasprintf("/proc/self/fd/%d", file);
	fuzz_seed_texts(seeds, ARRAY_SIZE(seeds));
	fuzz_seed("\xff\xfel\0o\0g\0:\0\n\0", 12);
}

static bool are_equal(const struct settings *a, const struct settings *b)
{
#define X(section, key, ...)                                                                       \
	!memcmp((const char *)a + offsetof(struct settings, section##_##key),                      \
		(const char *)b + offsetof(struct settings, section##_##key),                      \
		sizeof(a->section##_##key)) &&
	return SETTINGS(X) true;
#undef X
}

static int load(const uint8_t *data, size_t size, struct settings *settings)
{
	struct error error = { "" };

	fuzz_check(pwrite(file, data, size, 0) == (ssize_t)size && !ftruncate(file, (off_t)size));
	*settings = defaults;

	int err = settings_load(settings, path, &error);

	if (err) {
		fuzz_check(are_equal(settings, &defaults));
		fuzz_check(err == -EFBIG || strstr(error.text, ", line "));
		free(text_escape(error.text));
	}
	return err;
}

static bool is_plain_text(const uint8_t *data, size_t size)
{
	for (size_t i = 0; i < size; i++)
		if (data[i] == '\r' || data[i] > '~')
			return false;
	return true;
}

static void check_as_windows_saves_it(const uint8_t *data, size_t size, int clean_err,
				      const struct settings *clean)
{
	size_t room = sizeof(BYTE_ORDER_MARK) + 2 * size;
	SCOPED(heap) uint8_t *bytes = xmalloc(room);
	struct input saved = { bytes, 0, room };
	struct settings settings;

	input_append(&saved, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK));
	for (size_t i = 0; i < size; i++) {
		if (data[i] == '\n')
			input_append(&saved, "\r", 1);
		input_append(&saved, &data[i], 1);
	}

	int err = load(saved.data, saved.size, &settings);

	fuzz_check(err == -EFBIG || (!err == !clean_err && are_equal(&settings, clean)));
}

static void run(const uint8_t *data, size_t size)
{
	SCOPED(heap) char *assignment = fuzz_text(data, size);
	struct settings settings;
	struct error error = { "" };
	int err = load(data, size, &settings);

	if (is_plain_text(data, size))
		check_as_windows_saves_it(data, size, err, &settings);

	settings = defaults;
	if (settings_assign(&settings, assignment, &error))
		fuzz_check(*error.text && are_equal(&settings, &defaults));
}

const struct fuzz_target fuzz_target = { .prepare = prepare, .run = run };
