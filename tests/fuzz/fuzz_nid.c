/* The same text as NIDs, as the source of a mount, and as its options. Nothing is looked up. */
#include "common/target.h"
#include "lnet/nid.h"
#include "tests/fuzz/fuzz.h"
#include "tools/cli.h"
#include "tools/mount/request.h"

static void prepare(void)
{
	static const char *const seeds[] = {
		"mds1@tcp",
		"192.0.2.1:7988@tcp0,192.0.2.2@o2ib1:standby.example:1@TCP65535",
		"[2001:db8::1]:7989@o2ib0,[fe80::1%ib0]@tcp0",
		"a@tcp,b@tcp,c@tcp,d@tcp,e@tcp,f@tcp,g@tcp,h@tcp,i@tcp,j@tcp,k@tcp,l@tcp,m@tcp,n@"
		"tcp",
		"mds1@o2ib0,mds1@tcp0:mds2@tcp0:/scratch//sub/directory",
		"ro,nosuid,_netdev,x-systemd.automount,user,foreground,allow_other,remount",
		"key=k,config=/"
		"c,log=\"a,b\",pidfile=p,mgsnode=\"a@tcp,b@tcp\",client.cache_size=4G",
	};

	fuzz_seed_texts(seeds, ARRAY_SIZE(seeds));
}

static void check_reads_back(const struct nid_list *list)
{
	SCOPED(heap) char *text = nid_list_format(list);
	struct nid_list again;

	fuzz_check(list->count && list->count <= NID_LIST_MAX);
	fuzz_check(!nid_list_parse(&again, text, NULL) && nid_list_equal(list, &again));
}

static void run_nids(const char *text)
{
	struct nid_list list, one = { .count = 1 };
	struct error error = { "" };
	int err = nid_list_parse(&list, text, &error);

	if (err)
		fuzz_check(*error.text);
	else
		check_reads_back(&list);
	if (!nid_parse(&one.at[0], text, NULL))
		fuzz_check(!err && nid_list_equal(&list, &one));
}

static void run_source(const char *text)
{
	SCOPED(heap) char *copy = xstrdup(text);
	struct error error = { "" };
	struct client_source source;

	if (request_parse_source(&source, copy, &error)) {
		fuzz_check(*error.text);
		return;
	}
	check_reads_back(&source.mds);
	/* The name goes into the path of the default key. */
	fuzz_check(*source.fsname && !strpbrk(source.fsname, "./"));
	fuzz_check(strlen(source.fsname) <= TARGET_MAX_FSNAME && *source.subdir != '/');
}

struct attempt {
	char *options;
	bool sloppy;
	struct request request;
};

static void parse_options(void *arg)
{
	struct attempt *attempt = arg;
	char *words[] = { "mount.sheen", attempt->sloppy ? "-so" : "-o", attempt->options, "source",
			  "point" };

	optind = 0;
	request_parse(&attempt->request, ARRAY_SIZE(words), words);
}

static void run_options(char *text, bool sloppy)
{
	struct attempt attempt = { text, sloppy, { 0 } };
	const struct request *request = &attempt.request;
	struct settings settings;

	if (fuzz_try_usage(parse_options, &attempt)) {
		free(request_kernel_options(request));
		for (size_t i = 0; i < request->assignment_count; i++)
			fuzz_check(!settings_assign(&settings, request->assignments[i], NULL));
	}
	request_cleanup(&attempt.request);
}

static void run(const uint8_t *data, size_t size)
{
	SCOPED(heap) char *text = fuzz_text(data, size);

	run_nids(text);
	run_source(text);
	run_options(text, size % 2);
}

const struct fuzz_target fuzz_target = { .prepare = prepare, .run = run };
