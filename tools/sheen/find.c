/* sheen find. The MDS searches, and this prints its pages as they come. */
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "common/text.h"
#include "proto/inode.h"
#include "tools/cli.h"
#include "tools/sheen/command.h"
#include "tools/sheen/find_request.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"

#define KIND(name) SHEEN__FIND_KIND__FIND_KIND_##name

struct finding {
	const struct find_request *request;
	uint64_t shown;
	bool failed;
};

/* A directory that is searched by a query of its own. */
struct top {
	int fd;
	const char *path;
	uint32_t depth;
};

static const char *type_name(uint32_t mode)
{
	static const char *const names[16] = {
		[S_IFREG >> 12] = "file",      [S_IFDIR >> 12] = "directory",
		[S_IFLNK >> 12] = "symlink",   [S_IFIFO >> 12] = "fifo",
		[S_IFSOCK >> 12] = "socket",   [S_IFBLK >> 12] = "block",
		[S_IFCHR >> 12] = "character",
	};
	const char *name = names[(mode & S_IFMT) >> 12];

	return name ? name : "unknown";
}

static void show(struct finding *finding, const char *path, const Sheen__FindHit *hit)
{
	if (finding->request->json) {
		SCOPED(report)
		json_t *entry = json_pack(
			"{s:o, s:s, s:o, s:o, s:o, s:o, s:I}", "path", report_text(path), "type",
			type_name(hit->mode), "mode", report_number(hit->mode & ALLPERMS), "uid",
			report_number(hit->uid), "gid", report_number(hit->gid), "size",
			report_number(hit->size), "mtime", (json_int_t)hit->mtime);

		/* Numbers in snapshots are past jansson's integers. */
		printf("%s\n{\"inode\": %" PRIu64 ", ", finding->shown ? "," : "[", hit->ino);
		json_dumpf(entry, stdout, JSON_EMBED);
		putchar('}');
	} else if (finding->request->print0) {
		fwrite(path, 1, strlen(path) + 1, stdout);
	} else {
		SCOPED(heap) char *safe = text_escape(path);

		puts(safe);
	}
	finding->shown++;
}

static int ask(const struct top *top, const Sheen__FindQuery *query, Sheen__FindReply **page,
	       struct error *error)
{
	SCOPED(heap) struct mount_message *message = xcalloc(1, sizeof(*message));

	if (sheen__find_query__get_packed_size(query) > MOUNT_MESSAGE_MAX)
		return error_set(error, -E2BIG, "the tests take too much room; give fewer");
	message->size = sheen__find_query__pack(query, message->bytes);

	int err = ioctl(top->fd, MOUNT_IOCTL_FIND, message) ? -errno : 0;

	if (err == -ENXIO)
		return error_set(error, err,
				 "--ost names an OST that %s lacks; 'sheen df' lists them",
				 top->path);
	if (err)
		return query_explain(err, "search", top->path, error);
	if (message->size <= MOUNT_MESSAGE_MAX)
		*page = sheen__find_reply__unpack(NULL, message->size, message->bytes);
	return *page ? 0 : query_explain(-EPROTO, "search", top->path, error);
}

static int search(struct finding *finding, const struct top *top, struct error *error);

/* NOLINTNEXTLINE(misc-no-recursion): each step holds a descriptor, which bounds them */
static int search_deeper(struct finding *finding, const struct top *top, const char *relative,
			 const char *path, struct error *error)
{
	SCOPED(fd)
	int fd = openat(top->fd, relative, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct top deeper = { fd, path, top->depth + 1 };

	if (fd < 0)
		return errno == ENOENT ? 0 : query_explain(-errno, "search", path, error);
	for (const char *at = relative; *at; at++)
		deeper.depth += *at == '/';
	return search(finding, &deeper, error);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int take_page(struct finding *finding, const struct top *top, const Sheen__FindReply *page,
		     struct error *error)
{
	SCOPED(heap) char *relative = xcalloc(1, PATH_MAX);
	bool has_slash = top->path[strlen(top->path) - 1] == '/';
	int err = 0;

	for (size_t i = 0; !err && i < page->n_hits; i++) {
		const Sheen__FindHit *hit = page->hits[i];

		if (hit->shared > strlen(relative) || hit->rest.len >= PATH_MAX - hit->shared)
			return query_explain(-EPROTO, "search", top->path, error);
		if (hit->rest.len)
			memcpy(relative + hit->shared, hit->rest.data, hit->rest.len);
		relative[hit->shared + hit->rest.len] = '\0';

		SCOPED(heap)
		char *path = xasprintf("%s%s%s", top->path, has_slash || !*relative ? "" : "/",
				       relative);

		if (hit->kind == KIND(MATCH)) {
			show(finding, path, hit);
		} else if (hit->kind == KIND(DEEP)) {
			err = search_deeper(finding, top, relative, path, error);
		} else if (hit->kind == KIND(DENIED)) {
			text_complain("not searching %s: %s", path, strerror(EACCES));
			finding->failed |= !*relative;
		} else {
			text_complain("the metadata of %s is damaged; run 'sheen fsck'", path);
			finding->failed = true;
		}
	}
	return err;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int search(struct finding *finding, const struct top *top, struct error *error)
{
	const struct find_request *request = finding->request;
	SCOPED(heap) char *copy = xstrdup(top->path);
	SCOPED(message) Sheen__FindReply *last = NULL;
	Sheen__FindQuery query = SHEEN__FIND_QUERY__INIT;
	char *name = basename(copy);

	query.tests = (Sheen__FindTest **)request->listed;
	query.n_tests = request->test_count;
	/* One that lies below another top was tested with that one. */
	query.min_depth =
		request->min_depth > top->depth ? request->min_depth - top->depth : top->depth > 0;
	query.max_depth = request->max_depth - top->depth;
	query.name = (ProtobufCBinaryData){ strnlen(name, INODE_MAX_NAME), (uint8_t *)name };
	query.details = request->json;
	do {
		Sheen__FindReply *page = NULL;
		int err = ask(top, &query, &page, error);

		if (err)
			return err;
		assert(page);
		message_free(last);
		last = page;
		query.position = page->position;
		query.n_position = page->n_position;
		err = take_page(finding, top, page, error);
		if (err)
			return err;
	} while (query.n_position && !ferror(stdout));
	return 0;
}

static int search_path(struct finding *finding, const char *path, struct error *error)
{
	int err = query_check_mount(path, error);

	if (err)
		return err;

	SCOPED(fd) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return query_explain(-errno, "search", path, error);
	return search(finding, &(struct top){ .fd = fd, .path = path }, error);
}

static int run(int argc, char **argv)
{
	SCOPED(find_request) struct find_request request = { 0 };
	struct finding finding = { .request = &request };
	struct error error;

	find_request_parse(&request, argc, argv);
	for (size_t i = 0; i < request.path_count; i++) {
		if (!search_path(&finding, request.paths[i], &error))
			continue;
		text_complain("%s", error.text);
		finding.failed = true;
	}
	if (request.json)
		puts(finding.shown ? "\n]" : "[]");
	return cli_finish(0, NULL) || finding.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command command_find = {
	.name = "find",
	.summary = "search a tree by name, attributes or layout",
	.help = "Usage: sheen find DIR... [[!] TEST]...\n"
		"Lists what lies under DIR and passes every test; ! turns the next one round.\n"
		"The MDS does the search, in the directories that you may read. Where a number\n"
		"is taken, +N is more than N and -N is less.\n"
		"\n"
		"  -O, --ost N[,N...]     has objects on one of these OSTs, or on one it replaced\n"
		"      --lost             has data on an OST that was replaced\n"
		"      --pool POOL        is laid out in this pool\n"
		"  -c, --stripe-count N   as 'sheen getstripe -c' shows it\n"
		"  -S, --stripe-size SIZE\n"
		"  -n, --name PATTERN     its last name matches, as in the shell\n"
		"  -t, --type TYPE        f, d, l, p, s, b or c\n"
		"  -s, --size SIZE\n"
		"  -U, --user USER        a name or a number; also --uid\n"
		"  -G, --group GROUP      also --gid\n"
		"  -M, --mtime AGE        in days, or with s, m, h, d, w or y; also --atime, "
		"--ctime\n"
		"      --used AGE         last read or changed in any way, as a policy sees it\n"
		"      --read AGE         last read, while a policy watched\n"
		"      --links N\n"
		"\n"
		"  -D, --maxdepth N       go at most N levels down; also --mindepth\n"
		"  -0, --print0           end each path with a NUL, and escape nothing\n"
		"      --json             as JSON, with each file's attributes\n"
		"\n"
		"Example:\n"
		"  sheen find /scratch --ost 3 --size +1G\n",
	.run = run,
};
