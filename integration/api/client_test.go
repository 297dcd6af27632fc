package api

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

func awaitGrowth(t testing.TB, log client.File, records uint64) {
	t.Helper()
	want := get(log.Stat(t.Context()))(t).Next + records
	cluster.Eventually(t, func() error {
		if info, err := log.Stat(t.Context()); err != nil || info.Next < want {
			return fmt.Errorf("the log is at %d, not yet at %d (%w)", info.GetNext(), want, err)
		}
		return nil
	})
}

func TestWritersAndFollowerOutliveLeaders(t *testing.T) {
	ctx := t.Context()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3})
	log := dialAll(t, c).Path("log")
	watched := dialAll(t, c).Path("log")
	shared := openWriter(t, log)
	streaming := openWriter(t, log)
	follower := get(dialAll(t, c).Path("log").Read(ctx, client.View{Follow: true}))(t)
	var followed []client.Record
	var following, writing errgroup.Group
	following.Go(func() (err error) { followed, err = drain(follower); return err })

	const blocking = 8
	var stop atomic.Bool
	defer stop.Store(true)
	// numbers maps each number that Append returned to its record.
	var numbers sync.Map
	written := make([]int, blocking+1)
	for id := range written {
		writing.Go(func() error {
			for ; !stop.Load(); written[id]++ {
				record := fmt.Appendf(nil, "%d %d ", id, written[id])
				if id < blocking {
					number, err := shared.Append(ctx, record)
					numbers.Store(number, string(record))
					if err != nil {
						return err
					}
					continue
				}
				// Large records fill batches, so that several are in flight when a node dies.
				if err := streaming.Send(ctx, append(record, make([]byte, 100<<10)...)); err != nil {
					return err
				}
				if written[id]%32 == 31 {
					// The pause bounds the log's size.
					time.Sleep(100 * time.Millisecond)
				}
			}
			return nil
		})
	}
	for range 3 {
		awaitGrowth(t, watched, 200)
		leader := leaderOf(t, c, watched)
		leader.Kill()
		awaitGrowth(t, watched, 200)
		must(t, leader.Start())
	}
	// A paused node closes no connection, so the client that watches the log must not be connected to it.
	hung := leaderOf(t, c, watched)
	watched = dialSocket(t, c.Others(hung)[0]).Path("log")
	must(t, hung.Pause())
	awaitGrowth(t, watched, 200)
	must(t, hung.Resume())
	stop.Store(true)
	must(t, writing.Wait())
	must(t, shared.Close(ctx))
	must(t, streaming.Close(ctx))
	must(t, log.CloseLog(ctx))
	must(t, following.Wait())

	seen := make([]int, len(written))
	for i, record := range followed {
		var id, sequence int
		get(fmt.Sscan(string(record.Data[:min(len(record.Data), 30)]), &id, &sequence))(t)
		wantEqual(t, record.Number, uint64(i))
		wantEqual(t, sequence, seen[id])
		if said, _ := numbers.Load(record.Number); id < blocking && said != string(record.Data) {
			t.Fatalf("record %d is %q, and Append gave that number to %q", i, record.Data, said)
		}
		seen[id]++
	}
	wantEqual(t, fmt.Sprint(seen), fmt.Sprint(written))
}

func TestLockedWriterStaysWithItsLock(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := cluster.ForTest(t, cluster.Config{Nodes: 3})
	log := dialAll(t, c).Path("log")
	get(log.Create(ctx, 0o644))(t)
	lock := get(log.Lock(ctx, client.LockOptions{}))(t)
	w := get(log.OpenWriter(ctx, client.WriterOptions{Lock: lock}))(t)
	get(w.Append(ctx, []byte("before ")))(t)
	others := c.Others(c.Node(readAll(t, log, client.View{})[0].Node))
	for _, n := range others {
		must(t, n.Pause())
	}
	must(t, w.Send(ctx, []byte("during ")))
	// The stall outlasts the 4 s after which a writer with no lock tries another node.
	stall, cancel := context.WithTimeout(ctx, 4500*time.Millisecond)
	defer cancel()
	wantError(t, w.Flush(stall), errcode.Interrupted)
	for _, n := range others {
		must(t, n.Resume())
	}
	must(t, w.Flush(ctx))
	get(w.Append(ctx, []byte("after")))(t)
	wantEqual(t, textOf(readAll(t, log, client.View{})), "before during after")
}

func TestClient(t *testing.T) {
	ctx := t.Context()
	c, node := oneNode(t, "--segment-size", "4KiB")
	tree := dialAll(t, c)

	t.Run("batched and single appends are numbered alike", func(t *testing.T) {
		log := tree.Path("numbers")
		w := openWriter(t, log)
		wantEqual(t, get(w.Append(ctx, slices.Collect(slices.Chunk([]byte("0123456789"), 1))...))(t), 0)
		for i := range uint64(10) {
			wantEqual(t, get(w.Append(ctx, []byte("x")))(t), 10+i)
		}
		wantError(t, w.AppendIf(ctx, 19, []byte("no")), errcode.NotAtEnd)
		must(t, w.AppendIf(ctx, 20, nil, []byte("\xff")))
		must(t, w.Close(ctx))
		wantEqual(t, string(get(os.ReadFile(node.Path("numbers")))(t)), "0123456789xxxxxxxxxx\xff")
		wantEqual(t, textOf(readAll(t, log, client.View{Record: new(uint64(3)), Before: new(uint64(6))})), "345")
		wantEqual(t, len(readAll(t, log, client.View{Record: new(uint64(20))})), 2)
		wantEqual(t, len(readAll(t, log, client.View{End: true})), 0)
		all := readAll(t, log, client.View{})
		wantEqual(t, readAll(t, log, client.View{Since: all[12].Time, Until: all[15].Time})[2].Number, 14)
		// Remove is not refused as busy, because Close has waited for the node to release the writer.
		must(t, log.Remove(ctx))
	})

	t.Run("the largest records and batches", func(t *testing.T) {
		w := openWriter(t, tree.Path("large"))
		largest := bytes.Repeat([]byte("L"), pb.MaxRecordBytes)
		get(w.Append(ctx, largest, largest, largest, largest))(t)
		_, err := w.Append(ctx, append(largest, 'L'))
		wantError(t, err, errcode.TooLarge)
		_, err = w.Append(ctx, largest, largest, largest, largest, largest)
		wantError(t, err, errcode.TooLarge)
		_, err = w.Append(ctx)
		wantError(t, err, errcode.Invalid)
		wantEqual(t, textOf(readAll(t, tree.Path("large"), client.View{})), string(bytes.Repeat(largest, 4)))
	})

	t.Run("a stream follows rotations", func(t *testing.T) {
		const rotations, each = 5, 20_000
		w := openWriter(t, tree.Path("rotated"))
		var rotating errgroup.Group
		for i := range rotations * each {
			must(t, w.Send(ctx, []byte(numbered(i, i+1))))
			if i%each == each/2 {
				must(t, rotating.Wait())
				rotating.Go(func() error { return tree.Path("rotated").Rotate(ctx, fmt.Sprint("rotated.", i/each)) })
			}
		}
		must(t, rotating.Wait())
		must(t, w.Send(ctx, []byte("last")))
		must(t, w.Close(ctx))
		var text string
		for i := range rotations {
			text += textOf(readAll(t, tree.Path(fmt.Sprint("rotated.", i)), client.View{}))
		}
		wantEqual(t, text+textOf(readAll(t, tree.Path("rotated"), client.View{})), numbered(0, rotations*each)+"last")
	})

	t.Run("a writer does not reach a new log under the old name", func(t *testing.T) {
		log := tree.Path("replaced")
		w := openWriter(t, log)
		must(t, log.CloseLog(ctx))
		must(t, log.Rename(ctx, "replaced.old", false))
		get(log.Create(ctx, 0o644))(t)
		must(t, w.Send(ctx, []byte("late")))
		wantError(t, w.Flush(ctx), errcode.Closed)
		wantEqual(t, get(log.Stat(ctx))(t).Next, 0)
	})

	t.Run("a refusal leaves no gap, and lasts until it is reported", func(t *testing.T) {
		log := tree.Path("gapless")
		w := openWriter(t, log)
		misplaced := &client.Run{First: 7}
		misplaced.Add([]byte("refused"))
		must(t, w.SendCopy(ctx, []*client.Run{misplaced}))
		for w.Send(ctx, make([]byte, 600<<10)) == nil {
		}
		wantError(t, w.Flush(ctx), errcode.NotAtEnd)
		wantEqual(t, get(w.Append(ctx, []byte("again")))(t), 0)
	})

	t.Run("a lock excludes and fences", func(t *testing.T) {
		log := tree.Path("locked")
		get(log.Create(ctx, 0o644))(t)
		lock := get(log.Lock(ctx, client.LockOptions{}))(t)
		w := get(log.OpenWriter(ctx, client.WriterOptions{Lock: lock}))(t)
		get(w.Append(ctx, []byte("held")))(t)
		_, err := log.Lock(ctx, client.LockOptions{Shared: true})
		wantError(t, err, errcode.Conflict)
		wantEqual(t, execute(t, c.Group().Command("flock", "--nonblock", node.Path("locked"), "true"), "").code, 1)
		lock.Release()
		defer get(log.Lock(ctx, client.LockOptions{Wait: true}))(t).Release()
		_, err = w.Append(ctx, []byte("fenced"))
		wantError(t, err, errcode.LockLost)
	})

	t.Run("names and attributes are any bytes", func(t *testing.T) {
		const dir, name, value = "d\xfe", "\xff%00\n\uFFFD", "\x00ff\xc3"
		get(tree.Path(dir).Mkdir(ctx, 0o755))(t)
		log := tree.Path(dir + "/" + name)
		appendTo(t, log, "x")
		get(tree.Path(dir+"/~").Symlink(ctx, name))(t)
		must(t, log.SetXattr(ctx, "user.\xff", value))
		wantEqual(t, string(get(os.ReadFile(node.Path(dir, "~")))(t)), "x")
		files := get(tree.Path(dir).List(ctx))(t)
		wantEqual(t, files[0].Target+files[1].Name, name+name)
		wantEqual(t, get(log.GetXattr(ctx, get(log.ListXattrs(ctx))(t)[0]))(t), value)
		_, err := tree.Path("a\x00b").Create(ctx, 0o644)
		wantError(t, err, errcode.Invalid)
	})

	t.Run("errors keep their codes", func(t *testing.T) {
		_, err := tree.Path("missing").OpenWriter(ctx, client.WriterOptions{})
		wantError(t, err, errcode.NotFound)
		_, err = tree.Path("/").Read(ctx, client.View{})
		wantError(t, err, errcode.IsDir)
		info := get(tree.Path("later").CreateAt(ctx, 0o644, 100, 1000))(t)
		_, err = tree.ID(info.Id).Read(ctx, client.View{Record: new(uint64(99))})
		wantError(t, err, errcode.Trimmed)
		_, err = tree.Path("later").Create(ctx, 0o644)
		wantError(t, err, errcode.Exists)

		brief, cancel := context.WithCancel(ctx)
		follower := get(tree.ID(info.Id).Read(brief, client.View{Follow: true}))(t)
		cancel()
		_, err = follower.Next()
		wantError(t, err, context.Canceled)
		wantError(t, err, errcode.Interrupted)

		must(t, tree.Path("later").Remove(ctx))
		_, err = tree.ID(info.Id).Stat(ctx)
		wantError(t, err, errcode.Deleted)
	})

	t.Run("a writer gives up on a node that is gone, and works again when it is back", func(t *testing.T) {
		log := dial(t, client.Config{Socket: node.Socket(), Timeout: 1500 * time.Millisecond}).Path("patient")
		w := openWriter(t, log)
		node.Kill()
		_, err := w.Append(ctx, []byte("lost"))
		wantError(t, err, errcode.Unavailable)
		// The node must replace the stale socket that the killed process left.
		must(t, node.Start())
		cluster.Eventually(t, func() error { _, err := log.Stat(ctx); return err })
		wantEqual(t, get(w.Append(ctx, []byte("back")))(t), 0)
	})
}
