package engine

import (
	"errors"
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

func TestHandlesAreLimited(t *testing.T) {
	ctx, root := t.Context(), Caller{}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	e, err := Open(ctx, DefaultConfig(t.TempDir()))
	must(err)
	defer e.Close()
	log, err := e.Create(ctx, root, Root, "log", 0o644)
	must(err)
	var last *File
	for range MaxHandles {
		last, err = e.OpenFile(ctx, root, log.ID)
		must(err)
	}
	_, reading := e.OpenFile(ctx, root, log.ID)
	_, writing := e.OpenWriter(ctx, root, log.ID, WriterOptions{})
	if !errors.Is(reading, errcode.TooMany) || !errors.Is(writing, errcode.TooMany) {
		t.Fatalf("one more reader gives %v, and one more writer %v", reading, writing)
	}
	last.Close()
	w, err := e.OpenWriter(ctx, root, log.ID, WriterOptions{})
	must(err)
	must(w.Close(ctx))
	if open := e.Stats().Handles; open != MaxHandles-1 {
		t.Errorf("%d handles are counted", open)
	}
}
