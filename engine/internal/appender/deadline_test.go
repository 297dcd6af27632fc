package appender_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
)

// A write that has waited out its time in the queue is sent with its deadline's timer already due.
func TestWritesBehindAStuckDiskTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := nodetest.Start(t, func(c *node.Config) { c.WriteTimeout = time.Second })
		w := n.OpenWriter(n.Create("log", "first"))
		var stuck atomic.Bool
		n.Disk.BeforeSync(func() error {
			for stuck.Load() {
				time.Sleep(time.Second)
			}
			return nil
		})
		stuck.Store(true)
		for range 100 {
			var answers sync.WaitGroup
			for range 2 {
				answers.Add(1)
				go w.Start(appender.Write{Data: []byte("late")}, func() {}, func(err error) {
					if !errors.Is(err, errcode.Unavailable) {
						t.Errorf("got %v", err)
					}
					answers.Done()
				})
			}
			answers.Wait()
		}
		stuck.Store(false)
		nodetest.Must(t, errors.Join(w.Close(t.Context()), n.Close()))
		time.Sleep(time.Minute)
	})
}
