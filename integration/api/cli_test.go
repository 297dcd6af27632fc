package api

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// maxRecordBytes is the limit that docs/filesystem.md gives for a record.
const maxRecordBytes = 1_044_480

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestCLI(t *testing.T) {
	c, node := oneNode(t, "--segment-size", "4KiB")
	binary := get(cluster.Binary())(t)

	t.Run("cat agrees with the views of the mount", func(t *testing.T) {
		sh := shell{t, node}
		sh.feed(numbered(0, 1000), "append", "lines")
		wantEqual(t, sh.ok("append", "lines", "a", "b", "--if-next", "1000", "--json"), `{"first":1000,"next":1002}`+"\n")
		sh.fails(5, "append", "lines", "c", "--if-next", "1000")
		sh.ok("attr", "lines", "pointer.p", "998")
		for _, view := range []string{"record=10,before=12", "offset=15", "since=1h,json", "until=1h", "pointer=p", "end", "local"} {
			flags := strings.Split("--"+strings.ReplaceAll(view, ",", ",--"), ",")
			wantEqual(t, sh.ok(append([]string{"cat", "lines"}, flags...)...), string(get(os.ReadFile(node.Path("lines@"+view)))(t)))
		}
		sh.fails(2, "cat", "lines", "--record", "1", "--end")
		wantText(t, sh.fails(3, "cat", "lines@since=1h"), "as flags")
		sh.fails(2, "cat", "lines", "--since", "teatime")
		wantText(t, sh.fails(3, "cat", "missing", "lines"), "missing", numbered(999, 1000))
	})

	t.Run("append alters no byte", func(t *testing.T) {
		sh, input := shell{t, node}, "\n\x00\xff\r\n"+strings.Repeat("x", 2*maxRecordBytes+5)+"\nunfinished"
		for _, manner := range []string{"--raw", "--batch", "--lock"} {
			sh.feed(input, "append", manner, "log"+manner)
			wantEqual(t, sh.ok("cat", "log"+manner), input)
		}
		wantEqual(t, sh.ok("attr", "log--lock", "next"), "6\n")
		sh.fails(3, "append", "--no-create", "missing", "x")
	})

	t.Run("every way to name the node", func(t *testing.T) {
		sh := shell{t, node}
		sh.ok("mkdir", "dir")
		sh.ok("append", "dir/log", "here")
		must(t, os.Symlink(node.Path("dir"), filepath.Join(c.Dir, "link")))
		in := func(dir string, args ...string) outcome {
			cmd := c.Group().Command(binary, args...)
			cmd.Dir = dir
			return execute(t, cmd, "")
		}
		want := outcome{stdout: "here\n"}
		wantEqual(t, in(c.Dir, "cat", "link/log"), want)
		wantEqual(t, in(node.Path("dir"), "cat", "log"), want)
		wantEqual(t, in(node.Path("dir"), "ls").stdout, "log\n")
		wantEqual(t, in("/", "cat", "--data", node.Data, "/dir/log"), want)
		wantEqual(t, in("/", "cat", "--server", node.Address(), "--certs", c.Certs, "--name", "n1", "dir/log"), want)
		wantEqual(t, sh.ok("cat", node.Path("dir/log")), want.stdout)
		wantEqual(t, in(c.Dir, "cat", "dir/log").code, 2)
		// A flag wins over TLOGFS_SOCKET.
		wantEqual(t, sh.fails(6, "cat", "--data", c.Dir, "dir/log"), "tlogfs: cannot reach "+c.Dir+"/api.sock: connect: no such file or directory\n")
		sh.fails(5, "rm", "-d", "dir")
		sh.ok("mv", "dir/log", "dir/moved")
		sh.ok("rm", "-df", "dir/moved", "dir/missing", "dir")
	})

	t.Run("rm and mv touch only what was named", func(t *testing.T) {
		sh := shell{t, node}
		link := filepath.Join(c.Dir, "shortcut")
		sh.ok("append", "linked", "safe")
		must(t, os.Symlink(node.Path("linked"), link))
		for _, args := range [][]string{{"rm", link}, {"mv", link, node.Path("moved")}} {
			wantEqual(t, execute(t, c.Group().Command(binary, args...), "").code, 2)
		}
		wantEqual(t, sh.ok("cat", link), "safe\n")
		wantText(t, sh.fails(2, "attr", "", "retain.age", "1h"), "the path is empty")
		wantText(t, sh.fails(5, "mv", node.Path("linked"), node.Path("lines")), node.Path("linked"))
	})

	t.Run("bad values are bad usage", func(t *testing.T) {
		sh := shell{t, node}
		dir := filepath.Join(c.Dir, "unmade")
		wantText(t, sh.fails(2, "dev", "--nodes", "0", dir), "from 1 to 9")
		wantText(t, sh.fails(2, "certs", dir, "a b"), "ASCII letters")
		wantText(t, sh.fails(2, "serve", "--data", dir, "--name", "a", "--listen", "127.0.0.1:0", "--certs", dir, "--peers", "a"), "NAME=HOST:PORT")
		wantText(t, sh.fails(2, "apend", "log"), `did you mean "append"`)
		_, err := os.Stat(dir)
		wantError(t, err, os.ErrNotExist)
	})

	t.Run("hostile names", func(t *testing.T) {
		const name = "odd/\xff\x1b[2J\u009b\n\tend"
		sh := shell{t, node}
		sh.ok("mkdir", "odd")
		sh.ok("append", name, "x")
		get(os.Stat(node.Path(name)))(t)
		listed := decode[struct {
			Path []byte `json:"path-base64"`
		}](t, sh.ok("ls", "--json", "odd"))
		wantEqual(t, "odd/"+string(listed.Path), name)
		wantEqual(t, "odd/"+sh.ok("ls", "odd"), name+"\n")
		terminal := execute(t, c.Group().Command("script", "--quiet", "--command", binary+" ls "+node.Path("odd"), "/dev/null"), "").stdout
		for _, output := range []string{terminal, sh.ok("ls", "-l", "odd"), sh.ok("status", "odd"), sh.ok("status", name), sh.fails(5, "archive", name)} {
			wantText(t, output, `\xff\x1b[2J\u009b\n\tend`)
			if strings.ContainsAny(output, "\x1b\u009b") {
				t.Fatalf("not escaped: %q", output)
			}
		}
	})

	t.Run("consume moves the pointer only after success", func(t *testing.T) {
		sh := shell{t, node}
		sh.feed(numbered(0, 10), "append", "queue")
		consume := func(script string, flags ...string) []string {
			return append(append([]string{"consume", "queue", "--pointer", "job"}, flags...), "--", "sh", "-c", script)
		}
		wantText(t, sh.fails(10, consume(`[ $TLOGFS_FIRST -lt 4 ] && cat`, "--batch", "4")...), numbered(0, 4), "stays at record 4")
		wantEqual(t, decode[cluster.Status](t, sh.ok("status", "queue", "--json")).Pointers[0], cluster.PointerStatus{Name: "job", Record: 4, Lag: 6, HeldBytes: 60})
		wantText(t, sh.ok("status"), "pointer job at 4: lag 6, holds 60 B")
		wantEqual(t, sh.ok(consume(`echo $TLOGFS_NEXT $(wc -l)`, "--batch-bytes", "25")...), "7 3\n10 3\n")
		wantEqual(t, sh.ok(consume("echo nothing to do")...), "")

		follower := node.Command(consume("cat", "--follow")...)
		var followed strings.Builder
		follower.Stdout = &followed
		must(t, follower.Start())
		sh.feed(numbered(10, 12), "append", "queue")
		cluster.Eventually(t, cluster.AttrIs(node.Path("queue"), "pointer.job", "12"))
		sh.feed(numbered(12, 13), "append", "queue")
		sh.ok("close", "queue")
		must(t, follower.Wait())
		wantEqual(t, followed.String(), numbered(10, 13))
	})

	t.Run("export, archive and restore", func(t *testing.T) {
		sh, root := shell{t, node}, "file://"+node.Data+"/archive"
		for i := range 5 {
			sh.feed(numbered(2*i, 2*i+2), "append", "kept")
		}
		exported := strings.TrimSpace(sh.ok("export", "kept", root+"/part", "--from", "3", "--wait"))
		wantEqual(t, sh.ok("archive", "cat", exported), numbered(3, 10))
		sh.fails(8, "archive", "cat", exported, "--record", "2")
		sh.fails(4, "export", "kept", "file://"+c.Dir)
		wantText(t, sh.fails(7, "wait", "kept", "closed", "--timeout", "50ms"), "the log is open")
		sh.ok("close", "kept")
		sh.ok("archive", "kept")
		sh.ok("wait", "kept", "archived", "--timeout", "1m")
		sh.ok("wait", "kept", "closed")
		wantEqual(t, strings.Count(sh.ok("archive", "ls", "--json", root), `"path":"kept"`), 2)
		wantEqual(t, strings.Count(sh.ok("archive", "verify", root), ": ok"), 2)
		wantText(t, sh.fails(2, "archive", "cat", root), "2 archives")
		wantEqual(t, sh.ok("archive", "cat", root+"/part", "--offset", "45", "--before", "7"), numbered(4, 7)[5:])

		sh.ok("restore", root+"/part", "restored")
		wantEqual(t, sh.ok("cat", "restored", "--json"), sh.ok("cat", "kept", "--json", "--record", "3"))
		wantEqual(t, sh.ok("attr", "restored", "state")+sh.ok("attr", "restored", "base-offset"), "closed\n30\n")
		sh.fails(5, "restore", exported, "restored")
		sh.ok("mkdir", "vault")
		sh.ok("attr", "vault", "archive-on-close", root+"/again")
		sh.ok("restore", exported, "vault/log")
		sh.ok("wait", "vault/log", "archived", "--timeout", "1m")
		wantText(t, sh.ok("archive", "ls", "--json", root+"/again"), `"path":"vault/log"`)

		part := strings.TrimPrefix(exported, "file://") + "/0000000000.zst"
		stored := get(os.ReadFile(part))(t)
		stored[len(stored)-8] ^= 1
		must(t, os.Remove(part))
		must(t, os.WriteFile(part, stored, 0o600))
		sh.fails(9, "archive", "verify", root)
		before := sh.ok("ls")
		sh.fails(9, "restore", exported, "damaged")
		wantEqual(t, sh.ok("ls"), before)
		sh.ok("rm", "kept")
		sh.ok("wait", "kept", "deleted")
	})
}

func TestNodeCommandsAndLossOfQuorum(t *testing.T) {
	t.Parallel()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: []string{"--write-timeout", "3s"}, Metrics: true})
	sh := shell{t, c.Nodes[0]}
	nodes := func() string {
		var text string
		for _, n := range decode[[]cluster.Member](t, sh.ok("node", "ls", "--json")) {
			text += fmt.Sprintf("%s:%s:%d ", n.Name, n.State, n.Replicas)
		}
		return text
	}
	sh.ok("append", "log", "kept")
	wantText(t, sh.fails(5, "node", "drain", "n3"), "no other node")
	sh.fails(3, "node", "drain", "n9")
	get(c.Join(c.Nodes[0]))(t)
	sh.ok("node", "drain", "n3", "--timeout", "1m")
	wantEqual(t, nodes(), "n1:active:1 n2:active:1 n3:draining:0 n4:active:1 ")
	sh.ok("node", "resume", "n3")
	sh.fails(2, "node", "remove", "n1")
	sh.ok("node", "remove", "n3", "--timeout", "1m")
	wantEqual(t, nodes(), "n1:active:1 n2:active:1 n4:active:1 ")
	// A node that has heard of its removal exits with an error, and one that has not goes on running.
	_ = c.Node("n3").Stop()

	wantEqual(t, fetch(t, sh.node, "/readyz"), "200 ok\n")
	c.Node("n2").Kill()
	c.Node("n4").Kill()
	wantText(t, sh.ok("status"), "n2", "down", "There is no quorum")
	wantText(t, sh.fails(6, "status", "log"), "stale", "next 1")
	wantEqual(t, sh.ok("cat", "--local", "log"), "kept\n")
	wantText(t, fetch(t, sh.node, "/readyz"), "503 no quorum")
	wantEqual(t, fetch(t, sh.node, "/healthz"), "200 ok\n")
	wantText(t, fetch(t, sh.node, "/metrics"), "tlogfs_quorum 0", "tlogfs_under_replicated_logs 1", `tlogfs_nodes{health="down"} 2`)
}
