package engine

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

// Writes that wait out their time in the lane start with the deadline's timer already due.
func TestWritesBehindAStuckDiskTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		var stuck atomic.Bool
		disk, config := crashable.New(1<<30), DefaultConfig("")
		disk.BeforeSync(func() error {
			for stuck.Load() {
				time.Sleep(time.Second)
			}
			return nil
		})
		config.Name, config.Disk, config.WriteTimeout, config.Logger = "n1", disk.Mount(), time.Second, slog.New(slog.DiscardHandler)
		e, err := Open(t.Context(), config)
		must(err)
		entry, err := e.Create(t.Context(), Caller{}, Root, "log", 0o644)
		must(err)
		w, err := e.OpenWriter(t.Context(), Caller{}, entry.ID, WriterOptions{Append: true})
		must(err)
		must(w.Append(t.Context(), []byte("first")))
		stuck.Store(true)
		for range 100 {
			var answers sync.WaitGroup
			for range 2 {
				answers.Add(1)
				go w.Start(Write{Data: []byte("late")}, func() {}, func(err error) {
					if !errors.Is(err, errcode.Unavailable) {
						t.Errorf("got %v", err)
					}
					answers.Done()
				})
			}
			answers.Wait()
		}
		stuck.Store(false)
		must(errors.Join(w.Close(t.Context()), e.Close()))
		time.Sleep(time.Minute)
	})
}
