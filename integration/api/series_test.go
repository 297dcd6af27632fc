package api

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

func TestFollowersOfASeriesMissNothing(t *testing.T) {
	ctx := t.Context()
	here := cluster.ForTest(t, cluster.Config{Nodes: 3})
	there, _ := oneNode(t)
	from, to := dialAll(t, here), dialAll(t, there)
	get(from.Path("dir").Mkdir(ctx, 0o755))(t)
	log := from.Path("dir/log")
	w := openWriter(t, log)
	for _, pointer := range []string{"reader", "consumer", "single", "tree"} {
		must(t, log.SetPointer(ctx, pointer, 0))
	}

	var followed []client.Record
	var following errgroup.Group
	follower := get(log.Read(ctx, client.View{Series: true, Follow: true}))(t)
	following.Go(func() (err error) {
		followed, err = drain(follower)
		return err
	})
	start := func(name string, line ...string) *cluster.Process {
		line = append(append([]string{get(cluster.Binary())(t), name}, serverFlags("--", here)...), line...)
		return get(here.Group().Start(name, line, nil))(t)
	}
	mirror := func(source, target, pointer string) *cluster.Process {
		return start("mirror", append(serverFlags("--to-", there), source, target, "--pointer", pointer)...)
	}
	consumed := filepath.Join(t.TempDir(), "consumed")
	consumer := start("consume", "dir/log", "--follow", "--pointer", "consumer", "--", "sh", "-c", `cat >>"$0"`, consumed)
	single, tree := mirror("dir/log", "copy", "single"), mirror("dir", "dir", "tree")

	const rotations, each = 12, 50
	for i := range rotations {
		for j := i * each; j < (i+1)*each; j++ {
			must(t, w.Send(ctx, []byte(numbered(j, j+1))))
		}
		must(t, w.Flush(ctx))
		var victim *cluster.Node
		if i%4 == 1 {
			victim = leaderOf(t, here, log)
			victim.Kill()
		}
		must(t, log.Rotate(ctx, fmt.Sprint("log.", i)))
		if victim != nil {
			must(t, victim.Start())
		}
		if i%4 == 2 {
			single.Kill()
			tree.Kill()
			single, tree = mirror("dir/log", "copy", "single"), mirror("dir", "dir", "tree")
		}
	}
	must(t, w.AppendIf(ctx, rotations*each, []byte("last")))
	must(t, w.Close(ctx))
	must(t, log.CloseLog(ctx))
	must(t, following.Wait())
	must(t, consumer.Wait())
	must(t, single.Wait())
	cluster.Eventually(t, func() error {
		if _, err := log.Pointer(ctx, "tree"); err == nil && tree.Running() {
			return errcode.Busy
		}
		return nil
	})
	must(t, tree.Stop())

	want := numbered(0, rotations*each) + "last"
	wantEqual(t, textOf(followed), want)
	wantEqual(t, string(get(os.ReadFile(consumed))(t)), want)
	wantEqual(t, followed[each].Offset, 0)
	for _, path := range []string{"copy", "dir/log"} {
		wantEqual(t, fmt.Sprint(readAll(t, to.Path(path), client.View{Series: true})), fmt.Sprint(followed))
		wantEqual(t, textOf(readAll(t, to.Path(path+".3"), client.View{})), numbered(3*each, 4*each))
	}
	status := get(log.Status(ctx))(t)
	wantEqual(t, status.Series.Logs, rotations+1)
	wantEqual(t, len(status.Pointers), 2)
}

func TestAMirrorOfASeriesAfterDeletionsAndTrims(t *testing.T) {
	t.Parallel()
	_, from := oneNode(t)
	_, to := oneNode(t)
	source, target := shell{t, from}, shell{t, to}
	mirror := func(path, pointer string) []string {
		return []string{"mirror", path, pointer, "--once", "--pointer", pointer, "--to-socket", to.Socket()}
	}
	both := func() {
		source.ok(mirror("dir/log", "single")...)
		source.ok(mirror("dir", "tree")...)
	}
	next := func(name, record string) {
		source.ok("attr", "dir/log", "rotate", name)
		source.ok("append", "dir/log", record)
	}
	source.ok("mkdir", "dir")
	source.ok("append", "dir/log", "before the gap")
	next("log.0", "deleted")
	next("log.1", "a")
	next("log.2", "b")
	source.ok("rm", "dir/log.1")
	both()
	wantEqual(t, target.ok("cat", "tree/log.0"), "before the gap\n")

	// The log that was being copied is deleted while the mirror is stopped.
	next("log.3", "c")
	next("log.4", "d")
	source.ok("rm", "dir/log.3")
	source.fails(5, "rm", "dir/log.4")
	both()
	wantEqual(t, target.ok("cat", "--series", "single", "tree/log"), "a\nb\nc\nd\na\nb\nc\nd\n")

	// The hard cap overtakes the pointer in a log that the mirror has not seen yet.
	next("log.5", "e")
	source.feed(numbered(0, 20_000), "append", "dir/log")
	source.ok("attr", "dir/log", "retain.max-bytes", "8KiB")
	cluster.Eventually(t, func() error {
		if source.ok("attr", "dir/log", "base-offset") == "0\n" {
			return errcode.Busy
		}
		return nil
	})
	wantText(t, source.fails(8, mirror("dir/log", "single")...), "needs record 6")
	wantText(t, source.fails(8, mirror("dir", "tree")...), "needs record 6")
}

func TestAMirrorWhosePointerWasReleasedSkipsNoDeletedLog(t *testing.T) {
	t.Parallel()
	_, from := oneNode(t)
	_, to := oneNode(t)
	source := shell{t, from}
	mirror := func(path, pointer string) []string {
		return []string{"mirror", path, pointer, "--once", "--pointer", pointer, "--to-socket", to.Socket()}
	}
	source.ok("mkdir", "dir")
	source.ok("append", "dir/log", "copied")
	source.ok(mirror("dir/log", "single")...)
	source.ok(mirror("dir", "tree")...)
	source.ok("attr", "-x", "dir/log", "pointer.single")
	source.ok("attr", "-x", "dir/log", "pointer.tree")
	source.ok("append", "dir/log", "missed")
	source.ok("attr", "dir/log", "rotate", "log.0")
	source.ok("append", "dir/log", "kept")
	source.ok("rm", "dir/log.0")
	wantText(t, source.fails(8, mirror("dir/log", "single")...), "needs record 1")
	wantText(t, source.fails(8, mirror("dir", "tree")...), "needs record 1")
}
