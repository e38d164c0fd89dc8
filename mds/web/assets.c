#include "mds/web/assets.h"

#include "common/base.h"

#define SCRIPT "text/javascript; charset=utf-8"

/* X(symbol, path, file, type) */
/* clang-format off */
#define ASSETS(X) \
	X(page, "/", "index.html", "text/html; charset=utf-8") \
	X(style, "/style.css", "style.css", "text/css; charset=utf-8") \
	X(icon, "/icon.svg", "icon.svg", "image/svg+xml") \
	X(main, "/main.js", "main.js", SCRIPT) \
	X(dom, "/dom.js", "dom.js", SCRIPT) \
	X(format, "/format.js", "format.js", SCRIPT) \
	X(plots, "/plots.js", "plots.js", SCRIPT) \
	X(panels, "/panels.js", "panels.js", SCRIPT) \
	X(stripes, "/stripes.js", "stripes.js", SCRIPT) \
	X(openapi, "/api/v1/openapi.json", "openapi.json", "application/json")

#define X(symbol, path, file, type) \
	__asm__(".pushsection .rodata\n" \
		"asset_" #symbol ": .incbin \"mds/web/assets/" file "\"\n" \
		"asset_" #symbol "_end:\n" \
		".popsection"); \
	extern const char asset_##symbol[], asset_##symbol##_end[];
ASSETS(X)
#undef X

static const struct asset assets[] = {
#define X(symbol, path, file, type) { path, type, asset_##symbol, asset_##symbol##_end },
	ASSETS(X)
#undef X
};
/* clang-format on */

const struct asset *assets_find(const char *path)
{
	for (size_t i = 0; i < ARRAY_SIZE(assets); i++)
		if (!strcmp(assets[i].path, path))
			return &assets[i];
	return NULL;
}
