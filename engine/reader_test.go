package engine_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk/crashable"
)

func TestAChildReaderFreesNothingUntilItCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		must := func(err error) { t.Helper(); nodetest.Must(t, err) }
		node, err := engine.Open(ctx, engine.Config{Disk: crashable.New(1 << 30).Mount(), SegmentBytes: 2048, Logger: slog.New(slog.DiscardHandler)})
		must(err)
		defer node.Close()
		log, err := node.Session().Create(ctx, "log", 0o644)
		must(err)
		w, err := log.OpenWriter(ctx, engine.WriterOptions{})
		must(err)
		r, err := log.OpenReader(ctx, engine.View{})
		must(err)
		text := func(number int) string { return fmt.Sprintf("%99d\n", number) }
		next := func(r *engine.Reader, want int) {
			t.Helper()
			if record, err := r.Next(ctx); err != nil || record.Record != uint64(want) || string(record.Data) != text(want) {
				t.Fatalf("got record %d, %q, %v; want %d", record.Record, record.Data, err, want)
			}
		}
		if _, err := r.Next(ctx); !errors.Is(err, io.EOF) {
			t.Fatalf("an empty log gives %v", err)
		}
		for i := range 100 {
			must(w.Append(ctx, []byte(text(i))))
		}
		next(r, 0)
		must(log.Set(ctx, "retain.records", "1"))
		for _, commit := range []bool{false, true} {
			child, err := r.Child()
			must(err)
			for i := 1; i < 80; i++ {
				next(child, i)
			}
			time.Sleep(time.Second)
			if status, err := log.Status(ctx); err != nil || status.First > 1 || status.Readers.Slowest > 1 {
				t.Fatalf("the status is %+v, %v", status, err)
			}
			if commit {
				child.Commit()
			}
			child.Close()
		}
		time.Sleep(time.Second)
		if info, err := log.Stat(ctx); err != nil || info.First.Record < 60 {
			t.Fatalf("the log begins at %d: %v", info.First.Record, err)
		}
		if err := r.Seek(ctx, tlog.AtRecord(0)); !errors.Is(err, errcode.Trimmed) {
			t.Errorf("seeking to a trimmed record gives %v", err)
		}
		next(r, 80)
	})
}

func TestAConfigWithNoDataDirectoryIsRefused(t *testing.T) {
	if _, err := engine.Open(t.Context(), engine.Config{}); err == nil || err.Error() != "the configuration has no DataDir" {
		t.Errorf("got %v", err)
	}
}
