package names_test

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/internal/reader"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/view"
)

func TestBusyWritersLoseAndRepeatNothingWhileTheirLogsAreRotatedAndDeleted(t *testing.T) {
	const writers, each = 6, 100
	for _, ack := range []string{"durable", "pipelined"} {
		nodetest.Run(t, 3, func(t *testing.T, nodes []*nodetest.Node) {
			n := nodes[0]
			n.Set(meta.Root, "ack", ack)
			log := n.Create("a")
			var writing sync.WaitGroup
			for i := range writers {
				w := nodes[i%len(nodes)].OpenWriter(log)
				writing.Go(func() {
					for j := range each {
						if err := write(t, w, fmt.Sprint(i, j)); err != nil {
							t.Error(err)
						}
						time.Sleep(time.Duration(j%10/9) * time.Second) // Each burst meets one change of names.
					}
					if err := w.Close(t.Context()); err != nil {
						t.Error(err)
					}
				})
			}
			var readers []*reader.Reader
			hold := func() {
				cursor, err := n.Fetcher.Open(t.Context(), meta.System, n.Lookup("a"), false)
				nodetest.Must(t, err)
				r, err := reader.New(t.Context(), cursor, view.View{}, n.Host.Now)
				nodetest.Must(t, err)
				readers = append(readers, r)
			}
			for round := range 10 {
				hold()
				if round%3 == 0 {
					n.Set(n.Lookup("a"), "rotate", "old")
					nodetest.Must(t, n.Remove("old"))
				} else {
					nodetest.Must(t, n.Rename("a", "old"))
					nodetest.Must(t, n.Remove("old"))
					n.Create("a")
				}
				time.Sleep(time.Second)
			}
			hold()
			writing.Wait()

			var next [writers]int
			for _, r := range readers {
				for record, err := r.Next(t.Context()); !errors.Is(err, io.EOF); record, err = r.Next(t.Context()) {
					nodetest.Must(t, err)
					i := int(record.Data[0] - '0')
					if want := fmt.Sprint(i, next[i]); string(record.Data) != want {
						t.Fatalf("with ack=%s, found %q in the place of %q", ack, record.Data, want)
					}
					next[i]++
				}
			}
			for i, count := range next {
				if count != each {
					t.Errorf("with ack=%s, writer %d has %d records", ack, i, count)
				}
			}
		})
	}
}
