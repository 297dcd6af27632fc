package api

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

var mirrorRounds = flag.Int("mirror-rounds", 3, "how often to kill the mirror and both leaders")

func serverFlags(prefix string, c *cluster.Cluster) []string {
	var addresses []string
	for _, n := range c.Nodes {
		addresses = append(addresses, n.Address())
	}
	return []string{prefix + "server", strings.Join(addresses, ","), prefix + "certs", c.Certs, prefix + "name", "n1"}
}

func TestMirrorOutlivesItselfAndBothLeaders(t *testing.T) {
	ctx := t.Context()
	here := cluster.ForTest(t, cluster.Config{Nodes: 3, Args: []string{"--segment-size", "16KiB"}})
	there := cluster.ForTest(t, cluster.Config{Nodes: 3})
	source := dialAll(t, here).Path("log")
	target := dialAll(t, there).Path("copy")
	w := openWriter(t, source)
	// The source trims its records, so a follower keeps them for the comparison.
	var original []client.Record
	var background errgroup.Group
	follower := get(source.Read(ctx, client.View{Follow: true}))(t)
	var followed atomic.Uint64
	background.Go(func() error {
		for {
			record, err := follower.Next()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			original = append(original, record)
			followed.Add(1)
		}
	})
	must(t, source.SetPointer(ctx, "follower", 0))

	startMirror := func() *cluster.Process {
		line := append([]string{get(cluster.Binary())(t), "mirror", "log", "copy", "--pointer", "m"}, serverFlags("--", here)...)
		return get(here.Group().Start("mirror", append(line, serverFlags("--to-", there)...), nil))(t)
	}
	mirror := startMirror()
	must(t, mirror.WaitOutput("mirroring"))
	must(t, source.SetXattr(ctx, "user.tlog.retain.records", "1"))

	var stop atomic.Bool
	defer stop.Store(true)
	var writing errgroup.Group
	writing.Go(func() error {
		for i := 0; !stop.Load(); i += 20 {
			if _, err := w.Append(ctx, []byte(numbered(i, i+10)), []byte(numbered(i+10, i+20))); err != nil {
				return err
			}
			// The pause bounds the log's size.
			time.Sleep(time.Millisecond)
		}
		return w.Close(ctx)
	})
	checkTrimming := func() (first uint64) {
		first = get(source.Stat(ctx))(t).First
		pointer := get(source.Pointer(ctx, "m"))(t)
		if held := get(target.Stat(ctx))(t).Next; first > held || pointer > held {
			t.Fatalf("the source starts at %d, with the pointer at %d, and the target has only %d", first, pointer, held)
		}
		return first
	}
	for round := range *mirrorRounds {
		awaitGrowth(t, target, 100)
		victims := []*cluster.Node{leaderOf(t, here, source), leaderOf(t, there, target)}
		victims[0].Kill()
		victims[1].Kill()
		// Some rounds test that the mirror fails over, and others that it can start during an election.
		if round%3 != 1 {
			awaitGrowth(t, target, 100)
		}
		if !mirror.Running() {
			t.Fatal(mirror.Wait())
		}
		mirror.Kill()
		must(t, source.SetPointer(ctx, "follower", followed.Load()))
		checkTrimming()
		mirror = startMirror()
		must(t, victims[0].Start())
		must(t, victims[1].Start())
	}
	must(t, source.ReleasePointer(ctx, "follower"))
	cluster.Eventually(t, func() error {
		if checkTrimming() == 0 {
			return errors.New("the source has trimmed nothing")
		}
		return nil
	})
	stop.Store(true)
	must(t, writing.Wait())
	must(t, source.CloseLog(ctx))
	must(t, mirror.Wait())
	must(t, background.Wait())

	copied := readAll(t, target, client.View{})
	wantEqual(t, textOf(copied), numbered(0, 10*len(original)))
	for i := range original {
		wantEqual(t, fmt.Sprint(copied[i]), fmt.Sprint(original[i]))
	}
	wantEqual(t, get(target.Stat(ctx))(t).State, "closed")
	wantEqual(t, len(get(source.Status(ctx))(t).Pointers), 0)
}

func TestMirror(t *testing.T) {
	t.Parallel()
	c, from := oneNode(t, "--segment-size", "4KiB")
	_, to := oneNode(t)
	once := func(source, target string) []string {
		return []string{"mirror", source, target, "--once", "--pointer", "m", "--to-socket", to.Socket()}
	}
	trim := func(sh shell, log string, next int) {
		sh.ok("attr", log, "retain.max-bytes", "8KiB")
		for i := range 8 {
			sh.feed(numbered(next+500*i, next+500*(i+1)), "append", log)
		}
		cluster.Eventually(sh.t, func() error {
			if first := decode[int](sh.t, sh.ok("attr", log, "first")); first <= next {
				return fmt.Errorf("the log starts at %d", first)
			}
			return nil
		})
	}

	t.Run("a diverged target is left alone", func(t *testing.T) {
		source, target := shell{t, from}, shell{t, to}
		source.ok("append", "a", "one")
		source.ok(once("a", "a")...)
		target.ok("append", "a", "two")
		wantText(t, source.fails(5, once("a", "a")...), "past the source's end")
		source.ok("append", "a", "two", "three")
		wantText(t, source.fails(5, once("a", "a")...), "record 1 of the target")
		wantEqual(t, target.ok("cat", "a")+source.ok("attr", "a", "pointer.m"), "one\ntwo\n1\n")

		source.ok("append", "b", "other")
		wantText(t, source.fails(5, once("b", "a")...), "copy of another log")
		source.ok(once("b", "b")...)
		target.ok("close", "b")
		wantText(t, source.fails(5, once("b", "b")...), "has been closed")
		source.fails(2, "mirror", "/", "inside", "--once", "--to-socket", from.Socket())
		source.fails(3, "ls", "inside")
	})

	t.Run("a gap stops it, and a new target starts at the first record kept", func(t *testing.T) {
		source, target := shell{t, from}, shell{t, to}
		source.feed(numbered(0, 5), "append", "capped")
		source.ok(once("capped", "capped")...)
		trim(source, "capped", 5)
		source.ok("attr", "-x", "capped", "retain.max-bytes")
		wantText(t, source.fails(8, once("capped", "capped")...), "needs record 5")
		source.ok(once("capped", "anew")...)
		wantEqual(t, target.ok("cat", "--json", "anew"), source.ok("cat", "--json", "capped"))
		wantEqual(t, target.ok("attr", "anew", "base-offset"), source.ok("attr", "capped", "base-offset"))
	})

	t.Run("a restored export seeds the target", func(t *testing.T) {
		source, target := shell{t, from}, shell{t, to}
		source.ok("append", "seeded", "one")
		source.ok("close", "seeded")
		target.ok("restore", strings.TrimSpace(source.ok("export", "seeded", "--wait")), "seeded")
		source.ok(once("seeded", "seeded")...)
		wantEqual(t, target.ok("cat", "seeded"), "one\n")
	})

	t.Run("names that are views of later files", func(t *testing.T) {
		source, target := shell{t, from}, shell{t, to}
		source.ok("mkdir", "views", "views/x@local")
		source.ok("append", "views/older", "x")
		source.ok("append", "views/moved", "moved")
		source.ok("append", "views/x@json", "x@json")
		source.ok("append", "views/link@json", "link@json")
		must(t, os.Symlink("x", from.Path("views/link")))
		must(t, os.Rename(from.Path("views/older"), from.Path("views/x")))
		source.ok(once("views", "views")...)

		must(t, os.Rename(from.Path("views/x"), from.Path("views/away")))
		must(t, os.Rename(from.Path("views/moved"), from.Path("views/x@follow")))
		must(t, os.Symlink("x", from.Path("views/x@json,local")))
		source.ok("mkdir", "views/x@series")
		must(t, os.Rename(from.Path("views/away"), from.Path("views/x")))
		source.ok(once("views", "views")...)

		wantEqual(t, target.ok("ls", "views"), source.ok("ls", "views"))
		for name, want := range map[string]string{"x": "x", "link": "x", "x@json": "x@json", "link@json": "link@json", "x@follow": "moved"} {
			wantEqual(t, string(get(os.ReadFile(to.Path("views", name)))(t)), want+"\n")
		}
	})

	t.Run("a directory, through rotations, renames, deletion and a restart", func(t *testing.T) {
		source, target := shell{t, from}, shell{t, to}
		source.ok("mkdir", "tree", "tree/sub")
		// The mirror copies fewer logs than this at a time.
		const many = 40
		tree := dialSocket(t, from)
		for i := range many {
			appendTo(t, tree.Path(fmt.Sprint("tree/sub/", i)), "x")
		}
		source.ok("append", "tree/app", "first")
		source.ok("append", "tree/gone", "short-lived")
		must(t, os.Symlink("app", from.Path("tree/link")))
		start := func() *cluster.Process {
			return get(c.Group().Start("mirror", []string{get(cluster.Binary())(t), "mirror", from.Path("tree"), to.Path("tree")}, nil))(t)
		}
		await := func(path, want, state string) {
			t.Helper()
			cluster.Eventually(t, func() error {
				if got, _ := os.ReadFile(to.Path("tree", path)); string(got) != want {
					return fmt.Errorf("%s holds %q, want %q", path, got, want)
				}
				return cluster.AttrIs(to.Path("tree", path), "state", state)()
			})
		}
		mirror := start()
		for i := range many {
			await(fmt.Sprint("sub/", i), "x", "open")
		}
		await("link", "first\n", "open")
		source.ok("attr", "tree/app", "rotate", "app.1")
		source.ok("append", "tree/app", "second")
		source.ok("append", "tree/sub/0", "y")
		cluster.Eventually(t, func() error { _, err := from.CLI("rm", "tree/gone"); return err })
		await("app.1", "first\n", "closed")
		await("app", "second\n", "open")
		await("sub/0", "xy\n", "open")
		await("gone", "short-lived\n", "closed")

		// A finished copy may be deleted, and a log's name may pass to a directory.
		source.ok("append", "tree/daily", "monday")
		source.ok("append", "tree/kind", "a log")
		await("daily", "monday\n", "open")
		await("kind", "a log\n", "open")
		for _, name := range []string{"tree/daily", "tree/kind"} {
			cluster.Eventually(t, func() error { _, err := from.CLI("rm", name); return err })
		}
		await("daily", "monday\n", "closed")
		target.ok("rm", "tree/daily")
		source.ok("append", "tree/daily", "tuesday")
		source.ok("mkdir", "tree/kind")
		source.ok("append", "tree/kind/log", "in a directory")
		await("daily", "tuesday\n", "open")
		await("kind/log", "in a directory\n", "open")
		must(t, mirror.Stop())

		source.ok("mv", "tree/app.1", "tree/app.2")
		source.ok("attr", "tree/app", "rotate", "app.1")
		source.ok("append", "tree/app", "third")
		source.ok("append", "tree/gone", "namesake")
		source.ok("mirror", "--once", "tree", "tree", "--to-data", to.Data)
		wantEqual(t, target.ok("cat", "tree/app.2", "tree/app.1", "tree/app", "tree/gone"), "first\nsecond\nthird\nnamesake\n")
		wantText(t, target.ok("ls", "tree"), "gone.~")
	})
}
