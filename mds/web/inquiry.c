#include "mds/web/inquiry.h"

#include <microhttpd.h>

#include "common/text.h"

int inquiry_text(struct inquiry *inquiry, const char *name, const char **value)
{
	size_t size = 0;

	*value = NULL;
	if (MHD_lookup_connection_value_n(inquiry->connection, MHD_GET_ARGUMENT_KIND, name,
					  strlen(name), value, &size) == MHD_YES &&
	    !*value)
		*value = "";
	if (*value && strlen(*value) != size)
		return error_set(&inquiry->error, -EINVAL, "'%s' holds a NUL byte", name);
	return 0;
}

int inquiry_number(struct inquiry *inquiry, const char *name, uint64_t most, uint64_t *value)
{
	const char *text;
	int err = inquiry_text(inquiry, name, &text);

	if (err || !text)
		return err;
	if (text_parse_number(text, value) || *value > most)
		return error_set(&inquiry->error, -EINVAL,
				 "'%s' is '%.40s'; give a whole number up to %" PRIu64, name, text,
				 most);
	return 0;
}

const char *inquiry_host(const struct inquiry *inquiry)
{
	return MHD_lookup_connection_value(inquiry->connection, MHD_HEADER_KIND,
					   MHD_HTTP_HEADER_HOST);
}
