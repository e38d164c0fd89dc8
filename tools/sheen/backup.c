/* sheen backup */
#include "common/offload.h"
#include "common/text.h"
#include "mds/backup_secrets.h"
#include "tools/files.h"
#include "tools/mounts.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/backup_file.h"
#include "tools/sheen/command.h"
#include "tools/sheen/report.h"

static const struct option options[] = { ADMIN_OPTIONS };

struct saving {
	struct backup_file *file;
	Sheen__BackupHeader *header;
	ProtobufCMessage *record; /* the next to be written */
	struct error *error;
};

static int write_record(void *arg)
{
	struct saving *saving = arg;

	return backup_file_write(saving->file, saving->record, saving->error);
}

static MAY_WAIT int fetch(struct admin *admin, void *arg, struct error *error)
{
	struct saving *saving = arg;
	Sheen__Backup request = SHEEN__BACKUP__INIT;

	for (bool last = false; !last;) {
		SCOPED(message) Sheen__BackupReply *reply = NULL;
		int err = admin_call(admin, OP_BACKUP, &request, &reply, error);

		if (err)
			return err;
		if (request.id
			    ? !reply->page || backup_secrets_unseal(reply->page, admin->key.secret)
			    : !reply->id || !reply->header || !reply->header->label)
			return error_set(error, -EPROTO,
					 "the MDS gave a malformed answer; check its version");
		saving->record = request.id ? &reply->page->base : &reply->header->base;
		err = offload(write_record, saving);
		if (err)
			return err;
		last = request.id && reply->page->last;
		if (!request.id) {
			request.id = reply->id;
			saving->header = message_copy(&reply->header->base);
		}
		backup_file_show_progress(saving->file, "saved", last);
	}
	return 0;
}

static void report_backup(const struct admin *admin, const struct backup_file *file,
			  const Sheen__BackupHeader *header)
{
	SCOPED(heap) char *parent = files_parent(file->path);
	SCOPED(heap) char *path = text_escape(file->path);
	SCOPED(heap) char *fsname = text_escape(header->label->fsname);
	struct mount_info mount;

	if (admin->json)
		report_print(json_pack("{s:s, s:s, s:o, s:o, s:o}", "file", path, "fsname", fsname,
				       "time", report_number(header->time / SEC), "inodes",
				       report_number(header->inodes), "bytes",
				       report_number(file->bytes)));
	else
		printf("Saved %" PRIu64 " inodes of %s in %s (%s).\n", header->inodes, fsname, path,
		       text_size(file->bytes).text);
	if (!mounts_find(&mount, parent, NULL) && mount.is_client)
		text_complain("%s lies on a Sheen mount, and is lost with that one's MDT; keep a "
			      "copy elsewhere",
			      file->path);
}

static int run(int argc, char **argv)
{
	SCOPED(backup_file) struct backup_file file = { 0 };
	struct admin admin = { 0 };
	struct error error;
	struct saving saving = { .file = &file, .error = &error };

	admin_option(&admin, argc, argv, options);
	char **arguments = admin_arguments(&admin, argc, argv, 1, "the file to write");
	int err = backup_file_create(&file, arguments[0], &error);

	if (!err)
		err = admin_run(&admin, fetch, &saving, &error);
	if (!err)
		err = backup_file_publish(&file, &error);
	if (!err)
		report_backup(&admin, &file, saving.header);
	message_free(saving.header);
	return cli_finish(err, &error);
}

const struct command command_backup = {
	.name = "backup",
	.summary = "save the metadata, while the file system is in use",
	.help = "Usage: sheen backup MOUNT FILE\n"
		"Saves every name, attribute and layout as of one moment, but no file's data.\n"
		"FILE is replaced once the backup is whole. It holds the file system's keys, so\n"
		"only its owner can read it. 'sheen restore' makes an MDT from it.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen backup /scratch /var/backups/scratch.mdt\n",
	.run = run,
};
