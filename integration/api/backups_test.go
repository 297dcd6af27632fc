package api

import (
	"os"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

func TestBackupsKeepToACertificate(t *testing.T) {
	t.Parallel()
	c, node := oneNode(t)
	sh := shell{t, node}
	sh.ok("mkdir", "apps", "apps/web", "apps/web/logs")
	sh.ok("append", "apps/secret", "secret")
	sh.ok("append", "apps/web/logs/a", "web")
	must(t, os.Symlink("../../secret", node.Path("apps/web/logs/peek")))
	must(t, os.Symlink("..", node.Path("apps/web/up")))

	web := issue(t, c, node, "web", "--host", "--path", "/apps/web")
	url := strings.TrimSpace(web.ok("export", "/apps/web/logs"))
	if listed := sh.ok("archive", "ls", "--json", url); strings.Count(listed, "\n") != 1 || !strings.Contains(listed, `"path":"a"`) {
		t.Errorf("the backup has\n%s", listed)
	}
	wantText(t, sh.ok("archive", "verify", url), "snapshot 1 has all its records")
	for _, args := range [][]string{
		{"export", "/apps"}, {"export", "/apps/web/up"}, {"restore", url, "/apps/copy"}, {"restore", url, "/apps/web/up"}, {"restore", url, "/"},
	} {
		wantText(t, web.fails(4, args...), `outside "/apps/web"`)
	}
	wantText(t, web.fails(4, "export", "/apps/web", "file://"+t.TempDir()), "outside the archive roots")
	web.ok("restore", url, "/apps/web/copy")
	wantEqual(t, web.ok("cat", "/apps/web/copy/a"), "web\n")
	web.fails(4, "cat", "/apps/web/copy/peek")
	wantText(t, web.fails(5, "restore", url, "/apps/web/copy"), "exist already")

	viewer := issue(t, c, node, "viewer", "--host", "--path", "/apps/web", "--read-only")
	wantText(t, viewer.fails(4, "export", "/apps/web"), "read-only")
	wantText(t, viewer.fails(4, "restore", url, "/apps/web/other"), "read-only")

	// A user who is not root restores the records, and keeps them.
	service := issue(t, c, node, "service", "--client", "--uid", "4242", "--gid", "77")
	service.fails(4, "export", "/apps/web")
	service.fails(4, "restore", url, "/apps/service")
	must(t, os.Chmod(node.Path("apps"), 0o777))
	service.ok("restore", url, "/apps/service")
	wantEqual(t, get(dialSocket(t, node).Path("apps/service/a").Stat(t.Context()))(t).Uid, 4242)

	terminal := c.Group().Command("script", "--quiet", "--command", get(cluster.Binary())(t)+" restore "+url+" "+node.Path("seen"), "/dev/null")
	wantText(t, execute(t, terminal, "").stdout, "restoring")
}
