package api

import (
	"os"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

func wantEvents(t *testing.T, w *client.Watcher, want ...string) {
	t.Helper()
	for _, text := range want {
		event := get(w.Next())(t)
		wantEqual(t, strings.Join(strings.Fields(event.Change.String()+" "+event.OldPath+" "+event.Path), " "), text)
	}
}

func TestWatch(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3})
	n1, n2, n3 := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	must(t, os.MkdirAll(n1.Path("dir/sub"), 0o755))
	must(t, os.Mkdir(n1.Path("private"), 0o700))

	user := configFor(t, c, "4242")
	user.Addresses = []string{n2.Address(), n3.Address()}
	must(t, n3.Pause()) // so that the client begins on n2
	watching := dial(t, user)
	must(t, n3.Resume())
	_, err := watching.Path("private").Watch(ctx, client.WatchOptions{})
	wantError(t, err, errcode.Denied)
	watcher := get(watching.Path("dir").Watch(ctx, client.WatchOptions{Recursive: true}))(t)
	defer watcher.Close()

	binary := get(cluster.Binary())(t)
	text := get(c.Group().Start("watch", []string{binary, "watch", n3.Path("dir")}, nil))(t)
	json := get(c.Group().Start("watch-json", []string{binary, "watch", "-r", "--json", n3.Path("dir")}, nil))(t)
	must(t, text.WaitOutput("tlogfs watching"))
	must(t, json.WaitOutput("tlogfs watching"))

	must(t, os.WriteFile(n1.Path("dir/a\xff"), nil, 0o644))
	must(t, os.Rename(n1.Path("dir/a\xff"), n1.Path("dir/sub/b")))
	must(t, os.Rename(n1.Path("dir/sub/b"), n1.Path("private/b")))
	wantEvents(t, watcher, "CREATED a\xff", "RENAMED a\xff sub/b", "REMOVED sub/b")
	must(t, text.WaitOutput("created\t\"a\\xff\"\nremoved\t\"a\\xff\"\n"))
	must(t, json.WaitOutput(`"old-path-base64":"Yf8="`))
	must(t, json.WaitOutput(`{"event":"removed","path":"sub/b","id":`))

	n2.Kill()
	must(t, os.Rename(n1.Path("dir"), n1.Path("moved")))
	wantEvents(t, watcher, "MISSED")
	must(t, os.Remove(n1.Path("moved/sub")))
	must(t, os.Remove(n1.Path("moved")))
	wantEvents(t, watcher, "REMOVED sub")
	_, err = watcher.Next()
	wantError(t, err, errcode.Deleted)
	must(t, text.WaitOutput("the directory has been deleted"))
}
